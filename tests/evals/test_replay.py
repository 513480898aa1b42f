import json

import pytest

from reachbox import Reach
from reachbox.config.settings import Settings
from reachbox.errors import BadRequest
from reachbox.evals.replay import replay
from tests.support.calls import ANA, BOSS, read_tool, schema


@pytest.fixture
def recording(project, tmp_path):
    project.settings(calls={"record": str(tmp_path / "calls.jsonl")})
    return tmp_path / "calls.jsonl"


@pytest.fixture
async def shop_calls(project, shop, recording):
    project.add_shop(shop)
    async with Reach.load() as reach:
        await reach.call("query_order", {"order_id": "A1"}, ANA)
        await reach.call("call_tool", {"name": "query_customer"}, ANA)
        waiting = await reach.call("refund_order", {"order_id": "A1"}, ANA)
        await reach.desk.approve(waiting.data["approval_id"], BOSS)
    shop.http.post("/_reset")
    return recording


async def changes(path):
    return [change for call in await replay(Settings.load(), path) for change in call.changes]


async def test_a_broken_tool_fails_the_command(project, shop, shop_calls, cli):
    before = shop_calls.read_text()
    first = json.loads(before.splitlines()[0])
    assert first["attempts"][0]["data"]["internal_0"] == "warehouse-1-0"
    project.add_shop(shop, query_order={"result": {"fields": ["id", "state", "created", "total"]}})
    done = cli("eval", "replay", shop_calls)
    assert done.returncode == 1
    assert f"line 1: query_order {first['tool_version']} -> " in done.stdout
    assert 'data.total: {"amount": "19.99", "currency": "CNY"} -> 1999' in done.stdout
    assert 'data.note: "" -> nothing' in done.stdout
    assert done.stdout.endswith("3 calls replayed, 1 changed\n")
    assert (shop.state("requests"), shop_calls.read_text()) == ([], before)


@pytest.mark.parametrize(
    ("tool", "change", "shown"),
    [
        ("query_order", {"request": {"path": "/order/{order_id}"}}, 'request.path: "/orders/{order_id}" -> "/order/'),
        ("query_order", {"scopes": ["staff"]}, 'code: null -> "PERMISSION_DENIED"'),
        ("query_customer", {"name": "who"}, "no longer in the tool files"),
        ("query_customer", {"result": {"fields": ["id"]}}, 'data.phone: "138****0000" -> nothing'),
        ("refund_order", {"reversible": True}, "approved: true -> false"),
        ("refund_order", {"receipt": {"field": "state", "success": ["ok"]}}, 'status: "succeeded" -> "unknown"'),
    ],
)
async def test_each_kind_of_break_shows(project, shop, shop_calls, tool, change, shown):
    project.add_shop(shop, **{tool: change})
    assert shown in "\n".join(await changes(shop_calls))


async def test_redaction_fallbacks_and_context_make_no_false_change(project, upstream, recording):
    params = schema(phone={"type": "string", "pattern": "^[0-9]+$"}, town={"type": "string"})
    keys = {"params_schema": params, "bind": {"town": "context.town"}, "result": {"times": {"at": "us"}}}
    project.declare(upstream.url, read_tool(fallback=["get_spare"], **keys), read_tool("get_spare", **keys))
    answer = {"at": 1_767_225_600_000_000, "text": "call 13912345678 " * 100}
    upstream.answer(answer)
    upstream.answer(status=503)
    upstream.answer(answer)
    upstream.answer(b"{broken", headers={"content-type": "application/json"})
    async with Reach.load() as reach:
        made = [await reach.call("get_thing", {"phone": "13912345678"}, ANA, context={"town": "Xi'an"}) for _ in "abc"]
    assert [reply.degraded for reply in made[:2]] == [False, True]
    assert [call.changes for call in await replay(Settings.load(), recording)] == [[], [], []]
    assert len(upstream.seen) == 4


@pytest.mark.parametrize(("text", "message"), [("", "holds no calls"), ('\n{"version": 2}\n', ":2: not a recorded")])
async def test_a_wrong_recording_is_named(recording, text, message):
    recording.write_text(text)
    with pytest.raises(BadRequest, match=message):
        await changes(recording)
