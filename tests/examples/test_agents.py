"""The examples, with the real SDKs, sandbox and shop. Only the model is scripted."""

import base64
import json

import pytest

from reachbox import Limits, Runner
from tests.conftest import require
from tests.examples.conftest import example
from tests.support.calls import ANA, read_tool, schema

LOOPS = {
    "openai_loop": ["openai"],
    "anthropic_loop": ["anthropic"],
    "langchain_agent": ["langchain", "langchain_anthropic"],
}


def results(request):
    """The content of each tool result that the model was sent, in either API's form."""
    for message in request["messages"]:
        if message["role"] == "tool":
            yield message["content"]
        elif isinstance(message["content"], list):
            yield from (block["content"] for block in message["content"] if block["type"] == "tool_result")


def envelopes(request):
    return [json.loads(content if isinstance(content, str) else content[0]["text"]) for content in results(request)]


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


async def test_anthropic_sees_a_figure(model, project):
    require("native")
    model.turns += [[("run_python", {"code": "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()"})], "Up."]
    await run_loop("anthropic_loop")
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


def test_smolagents_runs_its_code_in_one_session(model, tmp_path, capsys):
    require("native")
    (tmp_path / "private").touch()
    steps = [f"import os\nx = 6\nprint('host file:', os.path.exists({str(tmp_path / 'private')!r}))", "x / 0"]
    model.turns += [f"<code>{code}</code>" for code in (*steps, "final_answer({'n': x * 7})\nfinal_answer(0)")]
    example("smolagents_executor", "smolagents", "openai")["main"]("scripted", "Well?")
    assert capsys.readouterr().out.endswith("{'n': 42}\n")
    assert "host file: False" in json.dumps(model.requests[1])
    assert "ZeroDivisionError" in json.dumps(model.requests[2])


def test_the_executor_outlives_its_interpreter(model):
    names = example("smolagents_executor", "smolagents")
    with Runner(require("native"), limits=Limits(memory="128m")) as runner, runner.session() as session:
        executor = names["ReachboxExecutor"](session)
        executor.send_variables({"given": "it's"})
        with pytest.raises(names["InterpreterError"], match=r"(?s)out_of_memory.*variables are gone"):
            executor("b'x' * 2**30")
        assert [executor("final_answer(given)").output for _ in range(2)] == ["it's", "it's"]
        assert vars(executor("len(given)")) == {"output": "4", "logs": "", "is_final_answer": False}
        with pytest.raises(ValueError, match="web_search would run on the host"):
            executor.send_tools({"final_answer": None, "web_search": None})
