"""The examples for the OpenAI Agents SDK and Pydantic AI, in the `openai_agents` environment."""

import asyncio
import json
import os
import sys
from pathlib import Path

import pytest
from agents import Agent, RunConfig, Runner
from agents.mcp import MCPServerStreamableHttp

from tests.support.models import example, results

SLOW = {"code": "import time\ntime.sleep(7)\nprint(6 * 7)"}
PLOT = {"code": "from PIL import Image\ndisplay(Image.new('RGB', (9, 9)))\nprint(6 * 7)"}


@pytest.fixture(autouse=True)
def _own_command(monkeypatch, project):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


async def test_a_slow_script_needs_the_timeout_that_the_mcp_example_sets(model, capfd):
    model.turns += [lambda request: "Done." if [*results(request)] else [("run_python", SLOW)]] * 4
    server = {
        "url": f"{os.environ['SIDE_SERVER']}/mcp",
        "headers": {"Authorization": f"Bearer {os.environ['SIDE_KEY']}"},
    }

    async def by_default():
        async with MCPServerStreamableHttp(server) as reachbox:
            agent = Agent(name="hasty", model="default", mcp_servers=[reachbox])
            await Runner.run(agent, "Well?", run_config=RunConfig(tracing_disabled=True))

    async with MCPServerStreamableHttp(server, client_session_timeout_seconds=60) as patient:
        await patient.list_tools()  # so that only the script can make the default's time run out
    await asyncio.gather(by_default(), example("openai_agents_mcp")["main"]("example", "Well?"))
    told = {request["model"]: json.dumps([*results(request)]) for request in model.requests}
    assert capfd.readouterr().out == "Done.\n"
    assert "succeeded" in told["example"] and "42" in told["example"]
    assert "succeeded" not in told["default"] and "error" in told["default"].lower()


async def test_pydantic_ai_sees_a_figure_and_a_failure(model, capfd):
    model.turns += [[("run_python", PLOT)], [("read_file", {"path": "none"})], [("read_file", {"path": "no"})], "Done."]
    await example("pydantic_ai_agent")["main"]("openai:scripted", "Well?")
    assert capfd.readouterr().out == "Done.\n"
    ran, *failed = map(json.dumps, results(model.requests[-1]))
    assert "42" in ran and ["NOT_FOUND" in each for each in failed] == [True, True]
    assert "data:image/png" in json.dumps(model.requests[-1])
    assert "APPROVAL_REQUIRED" in json.dumps(model.requests[0])


async def test_a_sandbox_agent_works_through_the_e2b_client(model, monkeypatch, tmp_path, capfd):
    url = os.environ["SIDE_E2B"]
    variables = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "E2B_DOMAIN": url.removeprefix("http://")}
    variables |= {
        "E2B_API_KEY": os.environ["SIDE_KEY"],
        "E2B_VALIDATE_API_KEY": "false",
        "XDG_STATE_HOME": str(tmp_path),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    script = (
        "from PIL import Image",
        "Image.new('RGB', (9, 9)).save('a.png')",
        "print(sum(map(int, open('sales.txt'))))",
    )
    patch = "*** Begin Patch", "*** Add File: total.py", *(f"+{line}" for line in script), "*** End Patch"
    model.turns += [
        [("apply_patch", "\n".join(patch))],
        [("exec_command", {"cmd": "python total.py", "yield_time_ms": 30_000})],
        [("view_image", {"path": "a.png"})],
        "Done.",
    ]
    await example("openai_agents_e2b")["main"]("scripted", "Well?")
    assert capfd.readouterr().out == "Done.\n"
    _, ran, seen = map(json.dumps, results(model.requests[-1]))
    assert "\\n42\\n" in ran and "data:image/png" in seen, [*results(model.requests[-1])]
