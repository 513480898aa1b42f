"""Reachbox beside langchain-mcp-adapters, which holds mcp at 1.x, in the `langchain` environment."""

import base64
import json
import os
from importlib.metadata import version

import pandas as pd
from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient

from reachbox import Client, Runner
from reachbox.integrations.langchain import tools
from reachbox.integrations.smolagents import ReachboxExecutor
from tests.support.models import envelopes

URL, KEY = os.environ["SIDE_SERVER"], os.environ["SIDE_KEY"]
CODE = "from PIL import Image\ndisplay(Image.new('RGB', (9, 9)))\nprint(6 * 7)"


def test_the_versions_are_those_that_the_development_lock_cannot_hold():
    assert version("mcp").startswith("1.")


async def test_the_adapters_call_a_reachbox_server(model):
    connection = {"transport": "streamable_http", "url": f"{URL}/mcp", "headers": {"Authorization": f"Bearer {KEY}"}}
    found = await MultiServerMCPClient({"reachbox": connection}).get_tools()
    model.turns += [[("run_python", {"code": CODE})], "Done."]
    await create_agent("anthropic:scripted", found).ainvoke({"messages": [("user", "Well?")]})
    assert envelopes(model.requests[-1])[0]["data"]["stdout"].endswith("42\n")
    assert base64.b64encode(b"\x89PNG\r\n").decode() in json.dumps(model.requests[-1])


async def test_a_client_gives_langchain_tools():
    async with Client(URL, KEY) as client:
        [run] = [tool for tool in await tools(client) if tool.name == "run_python"]
        assert [block["type"] for block in await run.ainvoke({"code": CODE})] == ["text", "image"]


TABLE = pd.DataFrame(
    {
        "n": [1, 2, 3],
        "x": [0.5, None, 2],
        "text": ["a", None, "世"],
        "kind": pd.Categorical(["low", "high", "low"], ["low", "mid", "high"], ordered=True),
        "count": pd.array([1, None, 3], "Int64"),
        "day": pd.to_datetime(["2020-01-01", None, "2020-03-01"]),
        "at": pd.date_range("2020-01-01 00:00:00.000000001", periods=3, freq="100D", tz="Europe/Paris"),
        "month": pd.period_range("2020-01", periods=3, freq="M"),
        "band": pd.cut([1, 5, 9], 2),
        "mixed": [1, "a", (2,)],
    }
)


def test_a_host_with_pandas_gets_back_the_tables_that_it_gave(native):
    given = [TABLE, TABLE.iloc[:0], TABLE.set_index(["n", "kind"]), TABLE[["n", "n"]], TABLE[[]]]
    given.append(TABLE.set_index("month").x)
    with native.session() as session:
        executor = ReachboxExecutor(session)
        executor.send_variables({"given": given})
        returned = executor("final_answer([each.copy() for each in given])").output
    for back, value in zip(returned, given, strict=True):
        (pd.testing.assert_frame_equal if value.ndim == 2 else pd.testing.assert_series_equal)(back, value)


def test_a_runner_uses_the_server():
    with Runner(server=URL, key=KEY) as runner:
        assert runner.run("6 * 7").value == "42"
