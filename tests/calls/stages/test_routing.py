import asyncio
import re
from types import SimpleNamespace

import pytest
import yaml

from reachbox import Caller, ConfigError, Reach
from reachbox.calls.audit import webhook
from reachbox.calls.stages import route_stats
from tests.support.calls import ANA, BOSS, Upstream, read_tool, schema, until, write_tool


@pytest.fixture
async def world(project):
    """Three upstreams, `a`, `b` and `c`, each with a read and a write connection. `stop` takes one down."""
    ups, servers = {name: Upstream() for name in "abc"}, {}
    for name, up in ups.items():
        servers[name] = await asyncio.start_server(up.serve, "127.0.0.1", 0)
        up.url = f"http://127.0.0.1:{servers[name].sockets[0].getsockname()[1]}"

    def declare(*tools, routes=(), **keys):
        connections = {
            f"{name}{suffix}": {"type": "http", "base_url": up.url, "access": access, **keys.get(name, {})}
            for name, up in ups.items()
            for suffix, access in (("", "read"), ("w", "write"))
        }
        file = {"domain": "things", "connections": connections, "tools": list(tools), "routes": list(routes)}
        (project.tools / "things.yaml").write_text(yaml.safe_dump(file, sort_keys=False))

    yield SimpleNamespace(**ups, declare=declare, stop=lambda name: servers[name].close())
    for server in servers.values():
        server.close()


def read(on, **keys):
    return read_tool(f"get_{on}", **{"connection": on, **keys})


def write(on, **keys):
    return write_tool(f"put_{on}", **{"connection": f"{on}w", **keys})


def route(*tools, **keys):
    return {"name": "get_any", "summary": "Use for things.", "tools": [f"get_{on}" for on in tools], **keys}


async def alerts(reach, kind):
    return [alert.message for alert in await reach.alerts.recent() if alert.kind == kind]


async def test_a_breaker_opens_for_its_connection_and_lets_one_trial_through(world, open_reach, clock):
    breaker = {"breaker": {"failures": 2, "cooldown": "1m"}}
    world.declare(read("a"), read_tool("list_a", connection="a"), read("b"), a=breaker)
    reach = await open_reach(clock=clock)
    for status in (500, 404, 500, 429, 500, 503):  # an answer of any kind starts the count again
        world.a.answer(status=status)
        await reach.call("get_a", {}, ANA)
    refused = await reach.call("list_a", {}, ANA)
    assert (refused.error.code, refused.error.retryable, len(world.a.seen)) == ("UNAVAILABLE", True, 6)
    assert reach.breakers.open_connections() == ["things.a"]
    assert (await reach.call("get_b", {}, ANA)).status == "succeeded"

    clock.advance(61)
    world.a.answer(status=500, delay=0.05)
    await asyncio.gather(*(reach.call("get_a", {}, ANA) for _ in range(5)))
    assert len(world.a.seen) == 7
    clock.advance(61)
    assert [(await reach.call("get_a", {}, ANA)).status for _ in range(2)] == ["succeeded"] * 2
    assert await alerts(reach, "breaker") == ["things.a answers again", "things.a is open, after 2 failures in a row"]


async def test_an_open_breaker_fails_a_write_without_doubt_or_sends_it_to_its_stand_in(world, open_reach):
    lone = write_tool("put_lone", connection="aw")
    world.declare(write("a", fallback=["put_b"]), write("b"), lone, a={"breaker": {"failures": 1}})
    reach = await open_reach()
    world.a.answer(status=500)
    assert (await reach.call("put_lone", {"n": 1}, ANA)).status == "unknown"
    assert (await reach.call("put_lone", {"n": 2}, ANA)).status == "failed"
    assert (await reach.call("put_a", {}, ANA)).degraded
    assert (len(world.a.seen), len(world.b.seen)) == (1, 1)


async def test_a_chain_ends_in_its_canned_reply_and_alerts_log_and_webhook(
    world, upstream, project, open_reach, caplog
):
    project.settings(alert_webhook=f"{upstream.url}/hook")
    world.declare(read("a", fallback=["get_b", {"reply": {"stock": None}}]), read("b", result={"fields": ["stock"]}))
    reach = await open_reach()
    assert not (await reach.call("get_a", {}, ANA)).degraded
    world.a.answer(status=500, times=2)
    world.b.answer({"stock": 3, "private": 1})
    world.b.answer(drop=True)
    second, last = [await reach.call("get_a", {}, ANA) for _ in range(2)]
    assert [(each.status, each.degraded, each.data) for each in (second, last)] == [
        ("succeeded", True, {"stock": 3}),
        ("succeeded", True, {"stock": None}),
    ]
    await until(lambda: len(upstream.seen) == 2)
    posted = yaml.safe_load(upstream.seen[0].body)
    assert (posted["kind"], posted["tool"], posted["trace_id"]) == ("degraded", "get_a", second.trace_id)
    assert "falling back on the canned reply" in caplog.text
    assert (await reach.audit.search(trace_id=second.trace_id))[0].degraded


async def test_an_alert_waits_for_a_webhook_that_is_down(upstream, project, open_reach, monkeypatch, caplog):
    monkeypatch.setattr(webhook, "PAUSE_S", 0)
    project.settings(alert_webhook=f"{upstream.url}/hook-secret")
    upstream.answer(status=503)
    caplog.set_level("INFO")
    (await open_reach()).alerts.send("test", "look")
    await until(lambda: len(upstream.seen) == 2)
    assert upstream.seen[0].body == upstream.seen[1].body
    assert "hook-secret" not in caplog.text


@pytest.mark.parametrize("status", [400, 403, 404])
async def test_a_refusal_is_not_taken_to_a_stand_in(world, open_reach, status):
    world.declare(read("a", fallback=["get_b", {"reply": 1}]), read("b"))
    world.a.answer(status=status)
    assert (await (await open_reach()).call("get_a", {}, ANA)).status == "failed"
    assert world.b.seen == []


async def test_a_stand_in_keeps_its_scopes_guards_and_secrets(world, project, open_reach, monkeypatch):
    monkeypatch.setenv("TOKEN", "backup-pass-1")
    (project.tools / "guards.py").write_text("def check(call):\n    return call.caller.subject != 'bo'")
    stand_in = read("b", scopes=["backup"], hooks={"before": ["guards.py:check"]}, redact=["pin"])
    world.declare(read("a", fallback=["get_b"]), stand_in, b={"headers": {"X-Auth": "${env:TOKEN}"}})
    world.stop("a")
    reach = await open_reach()
    for caller in (ANA, Caller("bo", {"use", "backup"})):
        reply = await reach.call("get_a", {}, caller)
        assert (reply.error.code, world.b.seen) == ("UPSTREAM_ERROR", [])
        assert "get_b" not in str(reply)
    world.b.answer({"echo": "backup-pass-1", "pin": "north-gate"})
    reply = await reach.call("get_a", {}, Caller("cy", {"use", "backup"}))
    kept = str(await reach.audit.search(trace_id=reply.trace_id))
    assert "routed" in kept
    assert "backup-pass-1" not in kept + str(reply)
    assert "north-gate" not in kept


async def test_a_write_that_never_left_falls_back_once_under_its_own_key(world, open_reach, database):
    world.declare(write("a", fallback=["put_b"], reversible=False), write("b", reversible=False))
    world.stop("a")
    reach = await open_reach()
    waiting = await reach.call("put_a", {"n": 1}, ANA)
    done = await reach.desk.approve(waiting.data["approval_id"], BOSS)
    again = await reach.call("put_a", {"n": 1}, ANA)
    assert (done.status, done.degraded, again.replayed, again.degraded) == ("succeeded", True, True, True)
    assert len(world.b.seen) == 1


@pytest.mark.parametrize(
    ("answer", "status"), [({"drop": True}, "unknown"), ({"status": 503}, "unknown"), ({"status": 429}, "failed")]
)
async def test_a_write_that_left_goes_no_further(world, open_reach, answer, status):
    world.declare(write("a", fallback=["put_b", "put_c"]), write("b", fallback=["put_c"]), write("c"))
    world.stop("a")
    world.b.answer(**answer, times=2)
    reach = await open_reach()
    assert [(await reach.call(name, {}, ANA)).status for name in ("put_b", "put_a")] == [status] * 2
    assert (len(world.b.seen), world.c.seen) == (2, [])


async def test_a_route_prefers_the_cheap_probes_the_other_and_leaves_one_that_fails(world, open_reach):
    tools = read("a", cost_hint="high", listed=False), read("b", listed=False)
    world.declare(*tools, routes=[route("a", "b")], b={"breaker": {"failures": 1000}})
    reach = await open_reach()
    assert [tool.name for tool in await reach.list_capabilities(ANA, domain="things")] == ["get_any"]
    assert (await reach.call("get_any", {}, Caller("nobody"))).error.code == "PERMISSION_DENIED"
    for _ in range(20):
        await reach.call("get_any", {}, ANA)
    assert (len(world.a.seen), len(world.b.seen)) == (1, 19)
    world.b.answer(status=500, times=100)
    replies = [await reach.call("get_any", {}, ANA) for _ in range(100)]
    assert {(reply.status, reply.degraded) for reply in replies} == {("succeeded", False)}
    assert len(world.b.seen) < 80


async def test_a_route_leaves_a_slow_tool(world, open_reach):
    world.declare(read("a"), read("b"), routes=[route("a", "b")])
    world.a.answer({}, delay=0.3, times=19)
    reach = await open_reach()
    await reach.call("get_any", {}, ANA)
    await asyncio.gather(*(reach.call("get_any", {}, ANA) for _ in range(19)))
    assert (len(world.a.seen), len(world.b.seen)) == (19, 1)
    await reach.call("get_any", {}, ANA)
    assert len(world.b.seen) == 2


async def test_standings_forget_after_fifteen_minutes(world, project):
    world.declare(read("a"), read("b", cost_hint="mid"))
    tools = Reach.load(project.config).registry.catalogue.tools
    cheap, dear = pair = [tools["get_a"], tools["get_b"]]
    table = route_stats.RouteStats()
    table.record(cheap, False, 0.01, now=0)
    table.record(dear, True, 0.01, now=800)
    assert table.order(pair, now=899) == [dear, cheap]
    assert table.order(pair, now=901) == [cheap, dear]


async def test_an_empty_result_falls_through_without_being_degraded(world, open_reach):
    tools = read("a"), read("b", result={"at": "rows"}), read("c")
    world.declare(*tools, routes=[route("a", "b", "c", pick="in_order", fall_through=True)])
    reach = await open_reach()

    async def ask(*answers):
        for up, answer in zip((world.a, world.b, world.c), answers, strict=False):
            up.answer(**{"status" if isinstance(answer, int) else "body": answer})
        reply = await reach.call("get_any", {}, ANA)
        return reply.error.code if reply.error else reply.data, reply.degraded

    assert await ask({"id": 1}) == ({"id": 1}, False)
    assert await ask(404, {"rows": []}, {"id": 3}) == ({"id": 3}, False)
    assert await ask({}, {"rows": None}, 404) == ("NOT_FOUND", False)
    assert await alerts(reach, "degraded") == []
    assert await ask(404, 500, {"id": 3}) == ({"id": 3}, True)
    assert await ask(404, 500, []) == ("UPSTREAM_ERROR", False)  # the one that is down may have had it
    assert len(await alerts(reach, "degraded")) == 1


async def test_a_route_binds_for_each_tool_and_has_a_fallback(world, open_reach):
    keys = {"params_schema": schema("who"), "bind": {"who": "subject"}}
    world.declare(read("a", **keys), read("b", **keys), routes=[route("a", "b", fallback=[{"reply": []}])])
    world.stop("a")
    world.b.answer(status=500)
    reply = await (await open_reach()).call("get_any", {"who": "bo"}, ANA)
    assert (reply.data, reply.degraded, world.b.seen[0].query) == ([], True, [("who", "ana")])


@pytest.mark.parametrize(
    ("tools", "routes", "message"),
    [
        ([read("a", fallback=["get_z"])], [], "'get_z' is not under this file's tools"),
        ([read("a", fallback=["get_a"])], [], "cannot stand in for itself"),
        ([read("a", fallback=[{"reply": 1}, "get_b"]), read("b")], [], "put it last"),
        ([read("a", fallback=[{"answer": 1}])], [], "a tool's name, or {reply"),
        ([read("a", fallback=["put_b"]), write("b")], [], "same effect"),
        ([read("a", fallback=["get_b"]), read("b", params_schema=schema("id"))], [], "only one has 'id'"),
        ([read("a", fallback=["get_b"], hooks={"after": ["json:loads"]}), read("b")], [], "after-hooks"),
        ([read("a", fallback=["get_b"], budget_s=9), read("b")], [], "takes 10 s, past the budget of 9 s"),
        ([write("a", fallback=[{"reply": 1}])], [], "would say that a write was done"),
        ([write("a", fallback=["put_b"]), write("b", reversible=False)], [], "same reversible"),
        ([write("a", fallback=["put_b"]), write("b", connection="aw")], [], "same connection"),
        (
            [write("a", fallback=["put_b"], verify={"tool": "get_a", "receipt": "id"}, settle_after=5), write("b")],
            [],
            "remove settle_after",
        ),
        ([read("a"), write("b")], [{**route(), "tools": ["get_a", "put_b"]}], "only picks among reads"),
        ([read("a"), read("b")], [route("a", "b", name="get_a")], "duplicate name"),
        ([read("a")], [route("a", "a")], "listed twice"),
    ],
)
async def test_loading_refuses_what_does_not_fit(world, project, tools, routes, message):
    world.declare(*tools, routes=routes)
    with pytest.raises(ConfigError, match=rf"things.yaml:\d+: .*{re.escape(message)}"):
        Reach.load(project.config)
