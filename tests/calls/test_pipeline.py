import asyncio
import functools
import time

import pytest

from reachbox import Caller, Reply, Unavailable
from reachbox.calls.adapter import Builtin, Outcome, Toolset
from reachbox.calls.envelope import Attachment
from reachbox.calls.spec import Rate, ToolSpec
from reachbox.calls.stages.rate_limits import Bucket
from tests.support.calls import ANA, BO, SCOPES, read_tool, schema, until, write_tool

HOOKS = """
from reachbox import Denied

def cap(call):
    if call.args["n"] == 13:
        raise Denied("13 is unlucky")
    return {**call.args, "n": min(call.args["n"], 10), "who": "mallory"}

def refuse(call):
    return False

def crash(call, *rest):
    raise RuntimeError("boom in /srv/guards.py")

async def hide(call, rows):
    return [{"id": row["id"]} for row in rows]

def note(call, reply):
    open(__file__ + ".log", "a").write(reply.error.code)
"""


@pytest.fixture
def hooks(project):
    (project.tools / "hooks.py").write_text(HOOKS)


async def test_the_envelope(project, shop, open_reach):
    project.add_shop(shop)
    reply = await (await open_reach()).call("query_order", {"order_id": "A1"}, ANA, trace_id="t-1")
    total = {"amount": "19.99", "currency": "CNY"}
    assert reply.to_dict() == {
        "status": "succeeded",
        "data": {"id": "A1", "state": "paid", "created": "2026-01-01T01:00:00+00:00", "total": total, "note": ""},
        "replayed": False,
        "degraded": False,
        "key": None,
        "error": None,
        "trace_id": "t-1",
        "duration_ms": reply.duration_ms,
    }
    assert reply.duration_ms > 0


async def test_bad_input_is_a_reply_and_touches_nothing(project, upstream, open_reach):
    project.declare(upstream.url, write_tool(params_schema=schema("id", n={}, day={"format": "date"})))
    reach = await open_reach()
    deep = functools.reduce(lambda inner, _: [inner], range(5000), [])
    odd = (deep, float("nan"), b"x", "\ud800", {1: 2}, [0] * 300_000)
    for args in (
        {},
        [],
        {"id": 1},
        {"id": "1", "x": 1},
        {"id": "1", "day": "soon"},
        *({"id": "1", "n": n} for n in odd),
    ):
        assert (await reach.call("put_thing", args, ANA)).error.code == "INVALID_ARGS"
    for option in ({"trace_id": "a\r\nb"}, {"idempotency_key": ""}, {"conversation_id": "\0"}, {"reason": "x" * 9999}):
        assert (await reach.call("put_thing", {"id": "1"}, ANA, **option)).error.code == "INVALID_ARGS"
    assert (await reach.call("put\0thing", {}, ANA)).error.code == "TOOL_NOT_FOUND"
    assert (await reach.call("put_thing", {"id": "1"}, Caller("ana"))).error.code == "PERMISSION_DENIED"
    assert "id (required)" in (await reach.call("put_thing", {}, BO)).error.suggestion
    assert upstream.seen == []
    assert {alert.kind for alert in await reach.alerts.recent()} == set()


async def test_200_callers_never_get_one_anothers_data_replay_or_result(project, shop, open_reach):
    short = {"result": {"fields": ["id", "customer_id"], "max_text": 4, "keep_text": 0}}
    project.add_shop(shop, query_orders=short, notify_customer={"result": {"fields": ["customer_id"]}})
    reach = await open_reach()

    async def visit(number):
        me, other = (Caller(f"user{n}", SCOPES) for n in (number, (number + 1) % 200))
        [order] = (await reach.call("query_orders", {"customer_id": "ana"}, me)).data["items"]
        handle = {"handle": order["customer_id"].partition("handle=")[2].rstrip("]")}
        assert order["id"] == f"A{351 + number}"
        assert (await reach.call("read_result", handle, me)).data["text"] == me.subject
        assert (await reach.call("read_result", handle, other)).error.code == "NOT_FOUND"
        for replayed in (False, True):
            sent = await reach.call("notify_customer", {"text": "hi"}, me, idempotency_key="same")
            assert (sent.data, sent.replayed) == ({"customer_id": me.subject}, replayed)
        assert (await reach.call("check_call", {"id": sent.key}, other)).error.code == "NOT_FOUND"

    await asyncio.gather(*map(visit, range(200)))
    assert len(shop.state("notifications")) == 200


async def test_before_hooks_change_or_deny_and_a_failing_one_denies(project, upstream, open_reach, hooks):
    keys = {"params_schema": schema(n={}, who={}), "bind": {"who": "subject"}}
    tools = (write_tool(name, hooks={"before": [f"hooks.py:{name}"]}, **keys) for name in ("cap", "refuse", "crash"))
    project.declare(upstream.url, *tools)
    reach = await open_reach()
    denied = [await reach.call(name, {"n": 13}, ANA) for name in ("cap", "refuse", "crash")]
    assert {reply.error.code for reply in denied} == {"PERMISSION_DENIED"}
    assert denied[0].error.message == "13 is unlucky"
    assert "boom" not in str(denied)
    assert "boom" in (await reach.alerts.recent())[0].message
    await reach.call("cap", {"n": 99}, ANA)
    assert [seen.body for seen in upstream.seen] == [b'{"n":10,"who":"ana"}']


async def test_an_edited_hook_reloads(project, upstream, open_reach, hooks):
    project.declare(upstream.url, read_tool(hooks={"before": ["hooks.py:refuse"]}))
    reach = await open_reach()
    before = reach.registry.catalogue
    (project.tools / "hooks.py").write_text(HOOKS.replace("False", "True "))
    await until(lambda: reach.registry.catalogue is not before)
    assert (await reach.call("get_thing", {}, ANA)).status == "succeeded"


async def test_after_hooks_cover_every_page_and_never_hide_an_effect(project, upstream, open_reach, hooks):
    project.declare(
        upstream.url,
        read_tool(hooks={"after": ["hooks.py:hide"], "on_error": ["hooks.py:crash", "hooks.py:note"]}),
        write_tool(hooks={"after": ["hooks.py:crash"]}),
    )
    reach = await open_reach()
    upstream.answer([{"id": n, "cost": 1} for n in range(21)])
    cursor = (await reach.call("get_thing", {}, ANA)).data["cursor"]
    assert (await reach.call("read_result", {"handle": cursor}, ANA)).data["items"] == [{"id": 20}]
    for replayed in (False, True):
        reply = await reach.call("put_thing", {}, ANA)
        assert (reply.status, reply.replayed, reply.data) == ("succeeded", replayed, None)
        assert reply.error.code == "RESULT_WITHHELD"
    upstream.answer(status=404)
    assert (await reach.call("get_thing", {}, ANA)).error.code == "NOT_FOUND"
    assert (project.tools / "hooks.py.log").read_text() == "NOT_FOUND"


async def test_a_read_backs_off_on_transient_faults_only(project, upstream, open_reach):
    project.declare(upstream.url, read_tool(max_retry=2, timeout_s=0.5, budget_s=10))
    reach = await open_reach()
    upstream.answer(delay=5)
    upstream.answer(status=429, headers={"Retry-After": "1.2"})
    reply = await reach.call("get_thing", {}, ANA)
    assert (reply.status, len(upstream.seen)) == ("succeeded", 3)
    assert reply.duration_ms >= 500 + 400 + 1200
    upstream.answer(status=400)
    upstream.answer(status=429, headers={"Retry-After": "3600"})
    assert (await reach.call("get_thing", {}, ANA)).error.retryable is False
    assert "wait 3600 s" in (await reach.call("get_thing", {}, ANA)).error.message
    assert len(upstream.seen) == 5


async def test_a_rate_limit_refuses_without_claiming(project, upstream, open_reach):
    project.declare(upstream.url, write_tool(), rate="2/m")
    reach = await open_reach()
    replies = [await reach.call("put_thing", {"n": n}, ANA) for n in (1, 2, 3, 2)]
    assert [reply.error and reply.error.code for reply in replies] == [None, None, "RATE_LIMITED", None]
    assert replies[2].error.retryable
    assert len(upstream.seen) == len(await reach.ledger.list()) == 2


def test_a_bucket_allows_its_burst_then_its_rate():
    bucket, passed = Bucket(Rate.parse("5/s")), []
    for tick in range(1000, 4000):
        if bucket.wait(tick / 1000) == 0:
            bucket.take(tick / 1000)
            passed.append(tick)
    assert passed[:5] == [1000, 1001, 1002, 1003, 1004]
    assert len(passed) == 5 + 14


async def test_concurrency_is_limited_and_waiting_ends_with_the_budget(project, upstream, open_reach):
    project.declare(upstream.url, read_tool(), read_tool("hurried", budget_s=5), concurrency=3)
    reach = await open_reach()
    upstream.answer({}, delay=0.1, times=9)
    calls = [reach.call(name, {}, ANA) for name in ["get_thing"] * 9 + ["hurried"]]
    assert [r.error and r.error.code for r in await asyncio.gather(*calls)] == [None] * 9 + ["RATE_LIMITED"]
    assert upstream.most_running == 3


class Drawing(Toolset):
    runs = 0

    def tools(self):
        base = {"summary": "Draws.", "scopes": ["use"], "timeout_s": 5}
        draw = ToolSpec(name="draw", effect="write", reversible=True, idempotency={"mode": "caller"}, **base)
        return [
            Builtin(draw, self.draw, describe=self.describe),
            Builtin(ToolSpec(name="crash", effect="read", max_retry=3, **base), self.crash, listed=False),
            Builtin(draw.model_copy(update={"name": "absent"}), self.absent, listed=False),
        ]

    async def describe(self, caller):
        return f"Draws for {caller.subject}."

    async def draw(self, call):
        self.runs += 1
        assert call.deadline > time.monotonic()
        await call.emit({"type": "stdout", "text": call.trace_id})
        return Outcome({"run": self.runs}, (Attachment("image/png", b"\x89" * 2000),))

    async def crash(self, call):
        self.runs += 1
        raise KeyError("internal detail")

    async def absent(self, call):
        raise Unavailable("start Docker")


async def test_a_toolset_describes_streams_and_attaches(project, open_reach):
    reach = await open_reach(toolsets=[Drawing])
    assert (await reach.list_capabilities(BO))[0].description == "Draws for bo."
    events = asyncio.Queue()
    reply = await reach.call("draw", {}, ANA, on_event=events.put)
    assert events.get_nowait() == {"type": "stdout", "text": reply.trace_id}
    assert (reply.key, reply.attachments[0].data) == (None, b"\x89" * 2000)
    assert Reply.from_dict(reply.to_dict()) == reply
    first, again = [await reach.call("draw", {}, ANA, idempotency_key="k") for _ in range(2)]
    assert (again.replayed, again.data, again.attachments) == (True, {"run": 2}, first.attachments)
    absent = await reach.call("absent", {}, ANA)
    assert (absent.status, absent.error.code, absent.error.message) == ("failed", "UNAVAILABLE", "start Docker")


async def test_an_unexpected_fault_of_a_read_is_retried_once_with_an_alert(project, open_reach):
    reach = await open_reach(toolsets=[Drawing])
    reply = await reach.call("crash", {}, ANA)
    assert (reply.error.code, reach.toolsets[0].runs) == ("INTERNAL_ERROR", 2)
    assert "internal detail" not in str(reply)
    assert [alert.kind for alert in await reach.alerts.recent()] == ["unexpected"]
