"""The LangChain tools, on a real Reach and a real server."""

import asyncio
import base64
import json

import pytest

from reachbox import BadRequest, Caller, Client, Reach
from tests.conftest import require
from tests.support.calls import ANA
from tests.support.models import envelopes
from tests.support.server import SANDBOX, serve, served  # noqa: F401

pytestmark = pytest.mark.slow

CODER = Caller("ana", SANDBOX)
PLOT = "from PIL import Image\ndisplay(Image.new('RGB', (9, 9)))"


async def tools(*arguments, **options):
    from reachbox.integrations import langchain

    return {tool.name: tool for tool in await langchain.tools(*arguments, **options)}


def call(**args):
    return {"type": "tool_call", "id": "c1", "name": "any", "args": args}


async def test_a_figure_is_a_block_for_the_model_and_an_artifact(open_reach):
    require("native")
    reach = await open_reach()
    shown = await (await tools(reach, CODER))["run_python"].ainvoke(call(code=PLOT))
    text, image = shown.content_blocks
    assert (shown.status, json.loads(text["text"])["status"], image["mime_type"]) == (
        "success",
        "succeeded",
        "image/png",
    )
    assert base64.b64decode(image["base64"]).startswith(b"\x89PNG") and shown.artifact[0]["data"] == image["base64"]
    hidden = await (await tools(reach, CODER, images=False))["run_python"].ainvoke(call(code=PLOT))
    assert "image/png are not shown" in json.loads(hidden.content)["notes"][-1]
    assert hidden.artifact[0]["data"] == image["base64"]


async def test_options_reach_each_call(open_reach):
    require("native")
    reach = await open_reach()
    first, second = [await tools(reach, CODER, workspace=name) for name in ("first", "second")]
    await first["write_file"].ainvoke({"path": "a.txt", "content": "x"})
    read = [await each["read_file"].ainvoke(call(path="a.txt")) for each in (first, second)]
    assert [message.status for message in read] == ["success", "error"]
    with pytest.raises(TypeError, match="no option 'workspaces'"):
        await tools(reach, CODER, workspaces="x")
    with pytest.raises(BadRequest, match="need a caller"):
        await tools(reach)


async def test_a_client_works_from_any_thread_and_a_failure_is_an_error(served):  # noqa: F811
    async with Client(served.url, (await served.user()).key) as client:
        found = await tools(client, domain="orders")
        query = found["query_order"]
        messages = [
            await query.ainvoke(call(order_id="A1")),
            await asyncio.to_thread(query.invoke, call(order_id="A1")),
            await asyncio.to_thread(lambda: asyncio.run(query.ainvoke(call(order="A1")))),
            await found["refund_order"].ainvoke(call(order_id="A1")),
        ]
    assert [(message.status, json.loads(message.content)["status"]) for message in messages] == [
        ("success", "succeeded"),
        ("success", "succeeded"),
        ("error", "failed"),
        ("success", "pending"),
    ]


def test_a_program_with_no_event_loop_runs_an_agent(project, shop, model):
    from langchain.agents import create_agent

    from reachbox.integrations.langchain import blocking_tools

    project.add_shop(shop)
    model.turns += [[("query_order", {"order_id": "A1"}), ("query_order", {"order_id": "none"})], "Done."]
    with blocking_tools(Reach.load(), ANA) as found:
        create_agent("anthropic:scripted", found).invoke({"messages": [("user", "Well?")]})
    assert [reply["status"] for reply in envelopes(model.requests[-1])] == ["succeeded", "failed"]
    assert [block.get("is_error") for block in model.requests[-1]["messages"][-1]["content"]] == [False, True]
    with pytest.raises(BadRequest, match="has stopped"):
        found[0].invoke({})


async def test_blocking_the_loop_is_an_error_and_not_a_hang(project, shop, open_reach, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    monkeypatch.setattr("reachbox.integrations.langchain.SECONDS_TO_WAKE", 0.05)
    project.add_shop(shop)
    query = (await tools(await open_reach(), ANA))["query_order"]
    with pytest.raises(BadRequest, match="await ainvoke"):
        query.invoke({"order_id": "A1"})
    with ThreadPoolExecutor() as threads, pytest.raises(BadRequest, match="await ainvoke"):
        threads.submit(query.invoke, {"order_id": "A1"}).result()  # as `agent.invoke` does
