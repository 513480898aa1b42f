import asyncio

import pytest
from sqlalchemy import select

from reachbox import BadRequest, Caller, ConfigError, Reach
from reachbox.store.tables import context_values
from tests.support.calls import ANA, BO, BOSS, SCOPES, read_tool, schema, write_tool

BINDS = {"params_schema": schema("cart"), "bind": {"cart": "context.cart"}}
OPEN, SHOW = write_tool("open_cart", remember={"cart": "id"}), read_tool("show_cart", **BINDS)


@pytest.fixture
def cart(upstream):
    """The cart that `show_cart` sent upstream, or its error's code."""

    async def show(reach, caller=ANA, **options):
        reply = await reach.call("show_cart", {"cart": "forged"}, caller, **options)
        return reply.error.code if reply.error else dict(upstream.seen[-1].query)["cart"]

    return show


async def test_a_result_is_bound_in_its_own_conversation_only(project, upstream, open_reach, cart, database):
    project.declare(upstream.url, OPEN, SHOW)
    reach, other_server = await open_reach(), await open_reach()
    assert (await reach.list_capabilities(ANA, "show_cart"))[0].params_schema["properties"] == {}
    upstream.answer({"id": "C1"})
    await reach.call("open_cart", {}, ANA, conversation_id="one")
    assert await cart(other_server, conversation_id="one") == "C1"
    for caller, conversation in ((BO, "one"), (Caller("ana", SCOPES, "app"), "one"), (ANA, "two"), (ANA, None)):
        assert await cart(reach, caller, conversation_id=conversation) == "INVALID_ARGS"

    assert (await reach.call("open_cart", {}, ANA, conversation_id="two")).replayed
    await reach.call("end_conversation", {}, BO, conversation_id="two")
    await reach.call("end_conversation", {}, ANA, conversation_id="one")
    assert [await cart(reach, conversation_id=each) for each in ("one", "two")] == ["INVALID_ARGS", "C1"]


async def test_a_request_s_values_win_and_end_with_it(project, upstream, open_reach, cart):
    project.declare(upstream.url, SHOW)
    reach = await open_reach()
    await reach.context.set(ANA, "one", {"cart": "kept"})
    assert await cart(reach, conversation_id="one", context={"cart": "mine"}) == "mine"
    assert await cart(reach, conversation_id="one") == "kept"
    upstream.seen.clear()
    await asyncio.gather(
        *(reach.call("show_cart", {}, ANA, context={"cart": f"{n}"}, trace_id=f"{n}") for n in range(20))
    )
    assert [dict(seen.query)["cart"] == seen.headers["x-trace-id"] for seen in upstream.seen] == [True] * 20


async def test_values_lapse_and_are_erased(project, upstream, open_reach, cart, clock):
    project.settings(calls={"context_s": 60})
    project.declare(upstream.url, SHOW)
    reach = await open_reach(clock=clock)
    await reach.context.set(ANA, "one", {"cart": "C1"})
    assert await reach.context.get(ANA, "one") == {"cart": "C1"}
    clock.advance(61)
    assert await cart(reach, conversation_id="one") == "INVALID_ARGS"
    await reach.context.sweep()
    assert await reach.store.read(lambda db: db.execute(select(context_values)).all()) == []


async def test_a_value_is_whole_or_gone_never_cut_or_stale(project, upstream, open_reach):
    project.declare(upstream.url, OPEN)
    reach = await open_reach()

    async def after(n, answer=None):
        if answer:
            upstream.answer(answer)
        await reach.call("open_cart", {"n": n}, ANA, conversation_id="one")
        return await reach.context.get(ANA, "one")

    assert await after(1, {"id": "x" * 900}) == {"cart": "x" * 900}
    assert await after(1) == {}  # a replay has only the cut text
    for n, unusable in ((2, {"other": 1}), (4, {"id": "x" * 70_000})):
        assert await after(n, {"id": "C2"}) == {"cart": "C2"}
        assert await after(n + 1, unusable) == {}


async def test_a_waiting_call_keeps_its_context_until_it_is_decided(project, upstream, open_reach):
    project.declare(upstream.url, write_tool("pay", reversible=False, **BINDS))
    reach = await open_reach()
    await reach.context.set(ANA, "one", {"cart": "C1"})
    item_id = (await reach.call("pay", {}, ANA, conversation_id="one", context={"note": "private"})).data["approval_id"]
    await reach.context.set(ANA, "one", {"cart": "C2"})
    assert (await reach.desk.approve(item_id, BOSS)).status == "succeeded"
    assert b"C1" in upstream.seen[0].body
    assert "private" not in str(await reach.desk.item(item_id, BOSS))


@pytest.mark.parametrize("context", [{"cart": 5}, {"cart": "x" * 70_000}, {"cart": b"x"}, {"": 1}, ["cart"]])
async def test_a_bad_context_sends_nothing(project, upstream, open_reach, cart, context):
    project.declare(upstream.url, SHOW)
    reach = await open_reach()
    assert (await cart(reach, context=context), upstream.seen) == ("INVALID_ARGS", [])
    with pytest.raises(BadRequest, match="context must be a JSON object"):
        await reach.context.set(ANA, "one", {1: 2})


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([{**SHOW, "bind": {"cart": "cart"}}], "or context.NAME"),
        ([{**OPEN, "result": {"fields": ["state"]}}], "'id' is not in the result"),
        ([SHOW, {**OPEN, "verify": {"tool": "show_cart", "receipt": "id"}}], "binds context"),
    ],
)
def test_loading_refuses_context_that_cannot_work(project, tools, message):
    project.declare("http://127.0.0.1:9", *tools)
    with pytest.raises(ConfigError, match=message):
        Reach.load(project.config)
