import subprocess
import sys

import pytest

from reachbox import Caller
from reachbox.calls.call import CallRequest
from reachbox.calls.search import embeddings
from tests.server.mcp_client import connected
from tests.support.calls import ANA, BO, BOSS, read_tool, schema, until, write_tool
from tests.support.server import serve  # noqa: F401

FINDING = ["search_tools", "call_tool", "read_result", "check_call"]
SUMMARIES = {
    "query_weather": "Use for the forecast of a city. Returns temperature and rain.",
    "trackParcel": "Use to learn where a shipment is.",
    "list_invoices": "Use for a customer's bills.",
    "book_room": "Use to reserve a hotel for a trip.",
}
semantic = pytest.mark.skipif(not embeddings.is_installed(), reason="the semantic extra is not installed")


@pytest.fixture
def crowd(project, upstream):
    project.declare(upstream.url, *(read_tool(f"get_part{n}") for n in range(30)), domain="parts")
    project.declare(upstream.url, *(read_tool(name, summary=text) for name, text in SUMMARIES.items()), domain="daily")
    project.declare(upstream.url, read_tool("get_salary", scopes=["hr"]), domain="payroll")


async def names(reach, *words, caller=ANA, **options):
    return [tool.name for tool in await reach.list_capabilities(caller, *words, **options)]


async def test_twelve_tools_are_listed_and_thirteen_are_not(project, upstream, open_reach):
    tools = [read_tool(f"get_{n}") for n in range(10)]
    project.declare(upstream.url, *tools, read_tool("try_it", subjects=["bo"]))
    reach = await open_reach(toolsets=[])
    assert len(await names(reach)) == 12
    assert await names(reach, caller=BO) == FINDING


async def test_past_twelve_a_model_gets_pins_domains_and_search(crowd, project, open_reach):
    project.settings(search={"pinned": ["book_room", "get_salary", "get_typo", "get_part29"]})
    reach = await open_reach()
    coder = Caller("ana", {"use", "sandbox:run"})
    assert await names(reach, caller=coder) == ["run_python", "book_room", "get_part29", *FINDING]
    told = (await reach.list_capabilities(ANA))[2].description
    assert "parts (30), daily (4)" in told
    assert "payroll" not in told
    assert await names(reach, domain="daily") == list(SUMMARIES)
    assert await names(reach, domain="parts") == ["get_part29", *(f"get_part{n}" for n in range(7)), *FINDING]
    assert len(await names(reach, "parts")) == 12
    assert len(await names(reach, domain="parts", everything=True)) == 30
    assert any("get_typo" in alert.message for alert in await reach.alerts.recent())


async def test_search_tools_finds_browses_and_pages(crowd, open_reach):
    reach = await open_reach()

    async def search(**args):
        return (await reach.call("search_tools", args, ANA)).data

    [found] = (await search(query="tracking my parcels"))["tools"]
    assert (found["name"], found["params_schema"]["type"]) == ("trackParcel", "object")
    pages = [await search(domain="parts", limit=12, offset=start) for start in (0, 12, 24)]
    assert [page.get("next_offset") for page in pages] == [12, 24, None]
    assert [tool["name"] for page in pages for tool in page["tools"]] == [f"get_part{n}" for n in range(30)]
    for args in ({"query": "salary"}, {"query": "?! the"}, {"domain": "payroll", "query": "salary"}):
        nothing = await search(**args)
        assert (nothing["tools"], "payroll" in nothing["domains"], nothing["domains"]["daily"]) == ([], False, 4)
    assert (await reach.call("search_tools", {"limit": 13}, ANA)).error.code == "INVALID_ARGS"
    assert (await names(reach, "get_part7"))[0] == "get_part7"


async def test_call_tool_is_the_inner_call(crowd, project, upstream, open_reach):
    project.declare(upstream.url, write_tool(reversible=False, params_schema=schema("id")))
    reach, inner = await open_reach(), {"name": "put_thing", "args": {"id": "1"}}
    waiting = await reach.call("call_tool", inner, ANA)
    assert (waiting.status, upstream.seen) == ("pending", [])
    await reach.desk.approve(waiting.data["approval_id"], BOSS)
    assert (await reach.call("put_thing", {"id": "1"}, ANA)).replayed
    assert {row.tool for row in await reach.audit.search(subject="ana")} == {"put_thing"}
    for args, code in (
        ({"name": "get_salary"}, "PERMISSION_DENIED"),
        ({"name": "nothing"}, "TOOL_NOT_FOUND"),
        ({"name": "put_thing", "args": "id=1"}, "INVALID_ARGS"),
        ({"name": "put_thing", "id": "1"}, "INVALID_ARGS"),
        ({"name": "call_tool", "args": inner}, "INVALID_ARGS"),
    ):
        assert (await reach.call("call_tool", args, ANA)).error.code == code
    from_code = await reach.submit(CallRequest("call_tool", {"name": "book_room"}, ANA, full=True))
    assert (from_code.error.code, len(upstream.seen)) == ("INVALID_ARGS", 1)


async def test_a_model_finds_and_calls_a_tool_over_mcp_and_rest(crowd, serve):  # noqa: F811
    served = await serve()
    key = await served.reach.keys.create("ana", {"use"})
    async with connected({"url": f"{served.url}/mcp", "headers": {"Authorization": f"Bearer {key}"}}) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == FINDING
        found = await client.call_tool("search_tools", {"query": "hotel"})
        assert found.structured_content["data"]["tools"][0]["name"] == "book_room"
        called = await client.call_tool("call_tool", {"name": "book_room", "args": {}})
        assert called.structured_content["data"] == {"ok": True}
    user = await served.holding(key)
    assert "get_part" not in (listed := (await user.get("/v1/capabilities")).text)
    assert "search_tools" in listed


async def test_hidden_tools_are_neither_found_nor_sway_the_order(project, upstream, open_reach):
    mine = [read_tool("get_one", summary="merger"), read_tool("get_two", summary="apple pear")]
    hidden = [read_tool(f"get_x{n}", summary="merger", subjects=["bo"]) for n in range(20)]
    project.declare(upstream.url, *mine, *hidden)
    reach = await open_reach()
    assert (await names(reach, "merger apple", caller=BO))[0] == "get_two"
    assert await names(reach, "merger apple") == ["get_one", "get_two"]


async def test_keywords_read_chinese_and_follow_edits(project, upstream, open_reach):
    summaries = {"a": "查询订单的物流状态", "b": "为订单办理退款", "c": "查询员工的工资和税"}
    project.declare(upstream.url, *(read_tool(f"get_{name}", summary=text) for name, text in summaries.items()))
    reach = await open_reach()
    for query, best in (
        ("我的订单想退款", "get_b"),
        ("物流到哪了？", "get_a"),
        ("税", "get_c"),
        ("ＧＥＴ＿Ｂ 退款\ud800", "get_b"),
    ):
        assert (await names(reach, query))[0] == best
    project.declare(upstream.url, read_tool("get_d", summary="开具发票"))
    assert await until(lambda: names(reach, "发票")) == ["get_d"]


@semantic
@pytest.mark.parametrize("query", ["do I need an umbrella tomorrow", "明天会下雨吗"])
async def test_hybrid_search_finds_by_meaning(crowd, open_reach, monkeypatch, query):
    assert await names(await open_reach(), query) == []
    monkeypatch.delenv("REACHBOX_SEARCH_MODEL")
    reach = await open_reach()
    assert (await until(lambda: names(reach, query), 200))[0] == "query_weather"
    assert "get_salary" not in await until(lambda: names(reach, "get_salary", everything=True), 200)


@semantic
async def test_without_its_model_search_keeps_to_keywords_and_says_so(crowd, project, open_reach):
    project.settings(search={"model_folder": "missing"})
    reach = await open_reach()
    assert await names(reach, "hotels") == ["book_room"]
    assert (await reach.call("book_room", {}, ANA)).status == "succeeded"
    assert any("by keywords alone" in alert.message for alert in await reach.alerts.recent())


@semantic
def test_the_encoder_gives_the_model_s_published_similarities():
    from reachbox.calls.search.encoder import Encoder, fetch

    texts = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    vectors = Encoder(fetch(embeddings.ENGLISH)).encode(texts)
    assert (vectors @ vectors[0]).tolist() == pytest.approx([1, 0.6660, 0.1046], abs=0.002)


def test_opening_and_listing_import_no_search_library(crowd):
    code = """
import asyncio, sys, reachbox
async def main():
    async with reachbox.Reach.load() as reach:
        await reach.list_capabilities(reachbox.Caller("ana", {"use"}))
asyncio.run(main())
print({"numpy", "bm25s", "tokenizers"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
