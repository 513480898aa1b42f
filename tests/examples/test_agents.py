"""The examples, with the real SDKs, sandbox and shop. Only the model is scripted."""

import base64
import json

import pytest

from tests.conftest import require
from tests.support.calls import ANA, read_tool, schema
from tests.support.models import envelopes, example, results

LOOPS = {
    "openai_loop": ["openai"],
    "anthropic_loop": ["anthropic"],
    "langchain_agent": ["langchain", "langchain_anthropic"],
}


def offered(request):
    return {tool.get("function", tool)["name"] for tool in request["tools"]}


async def run_loop(name):
    await example(name, *LOOPS[name])["main"]("anthropic:scripted" if "langchain" in name else "scripted", "Well?")


@pytest.mark.parametrize("name", LOOPS)
async def test_a_loop_reads_computes_and_waits_for_approval(name, model, project, shop, capsys):
    require("native")
    project.add_shop(shop)
    model.turns += [
        [("query_order", {"order_id": "A1"}), ("query_order", {"order": "A1"})],
        [("run_python", {"code": "print(6 * 7)"}), ("refund_order", {"order_id": "A1"})],
        "The refund waits for approval.",
    ]
    await run_loop(name)
    assert capsys.readouterr().out == "The refund waits for approval.\n"
    assert {"run_python", "query_order", "refund_order"} <= offered(model.requests[0])
    assert "APPROVAL_REQUIRED" in json.dumps(model.requests[0])
    order, mistake, run, refund = envelopes(model.requests[-1])
    assert (order["data"]["id"], mistake["error"]["code"], run["data"]["stdout"]) == ("A1", "INVALID_ARGS", "42\n")
    assert (refund["status"], shop.state("refunds")) == ("pending", [])


@pytest.mark.parametrize("name", LOOPS)
async def test_a_loop_finds_one_tool_among_many(name, model, project, upstream):
    tide = read_tool("get_tide", summary="Use for the tide.", scopes=[], params_schema=schema("port"))
    project.declare(upstream.url, tide, *(read_tool(f"get_{n}", scopes=[]) for n in range(30)))
    model.turns += [
        [("search_tools", {"query": "tide"})],
        [("call_tool", {"name": "get_tide", "args": {"port": "Hull"}})],
        "High.",
    ]
    await run_loop(name)
    assert len(offered(model.requests[0])) <= 12
    found, called = envelopes(model.requests[-1])
    assert "get_tide" in json.dumps(found["data"])
    assert (called["data"], upstream.seen[0].target) == ({"ok": True}, "/things?port=Hull")


async def test_openai_is_told_of_broken_json_and_stopped_in_the_end(model, project, shop, open_reach):
    project.add_shop(shop)
    model.turns += [[("query_order", '{"order_id": ')]] * 2
    with pytest.raises(RuntimeError, match="no answer in 2 turns"):
        await example("openai_loop", "openai")["answer"](await open_reach(), ANA, "scripted", "Well?", max_turns=2)
    assert envelopes(model.requests[-1])[0]["error"]["code"] == "INVALID_ARGS"


@pytest.mark.parametrize("name", ["anthropic_loop", "langchain_agent"])
async def test_anthropic_sees_a_figure(name, model, project):
    require("native")
    model.turns += [[("run_python", {"code": "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"})], "Up."]
    await run_loop(name)
    [[_, figure]] = results(model.requests[-1])
    assert base64.b64decode(figure["source"]["data"]).startswith(b"\x89PNG")


async def test_a_call_that_was_cut_short_is_not_run(model, project, upstream):
    project.declare(upstream.url, read_tool(scopes=[]))
    model.turns.append([("get_thing", {})])
    model.overrides["stop_reason"] = "max_tokens"
    with pytest.raises(RuntimeError, match="raise max_tokens"):
        await run_loop("anthropic_loop")
    assert upstream.seen == []


async def test_langchain_passes_every_argument_on(model, project, upstream):
    project.declare(upstream.url, read_tool(scopes=[], params_schema=schema("config")))
    model.turns += [[("get_thing", {"config": "a"})], "Done."]
    await run_loop("langchain_agent")
    assert upstream.seen[0].target == "/things?config=a"


def test_smolagents_runs_its_code_in_one_session_and_its_tool_here(model, tmp_path, capsys):
    require("native")
    (tmp_path / "private").touch()
    steps = [f"import os\nx = 1\nprint('host file:', os.path.exists({str(tmp_path / 'private')!r}))", "x / 0"]
    steps.append("final_answer({'n': x * sum(monthly_sales('north'))})\nfinal_answer(0)")
    model.turns += [f"<code>{code}</code>" for code in steps]
    example("smolagents_executor", "smolagents", "openai")["main"]("scripted", "Well?")
    assert capsys.readouterr().out.endswith("{'n': 42}\n")
    assert "host file: False" in json.dumps(model.requests[1])
    assert "ZeroDivisionError" in json.dumps(model.requests[2])


@pytest.mark.slow
def test_a_deep_agents_file_tools_and_commands_see_one_folder(model, capsys):
    require("native")
    model.turns += [
        [("write_file", {"file_path": "/work/a.py", "content": "open('b.txt', 'w').write(str(6 * 7))"})],
        [("execute", {"command": "python a.py"})],
        [("read_file", {"file_path": "/work/b.txt"})],
        "Done.",
    ]
    example("deep_agent", "deepagents")["main"]("anthropic:scripted", "Well?")
    assert capsys.readouterr().out == "Done.\n['a.py', 'b.txt']\n"
    assert "42" in json.dumps([*results(model.requests[-1])][-1])
