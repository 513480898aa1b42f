"""`mounted` is an agent on each kind of overlay, whose workspace is mounted however small. `copied` never mounts."""

import contextlib
import math
import uuid

import pytest
import pytest_asyncio

from reachbox import Caller, Reach
from reachbox.config.settings import SandboxSettings, Settings
from reachbox.tools import builtin_toolsets
from tests.conftest import require
from tests.tools.conftest import SANDBOX, Agent

WAYS = ["native-redirecting"]
WAYS += [pytest.param(way, marks=pytest.mark.slow) for way in ("native-unprivileged", "nested-redirecting")]


def mounting(agent):
    return agent.sandbox.runtime.mounting


async def shell(agent, command):
    data = await agent.ok("run_shell", command=f"set -e\n{command}")
    assert (data["status"], data["stderr"]) == ("ok", ""), data
    return data


@pytest_asyncio.fixture(scope="package", loop_scope="package")
async def _agent_for():
    opened = {}

    async def agent(way):
        backend, kind = way.split("-")
        if way not in opened:
            settings = Settings(SandboxSettings(backend=require(backend), sessions=9))
            opened[way] = await stack.enter_async_context(Reach(settings, builtin_toolsets()))
        found = Agent(opened[way], Caller(uuid.uuid4().hex, SANDBOX))
        mounting(found).kinds, mounting(found).copied_up_to = [kind], math.inf if kind == "copied" else -1
        if kind != "copied" and "overlay" not in (await shell(found.other(), "stat -fc %T ."))["stdout"]:
            pytest.skip(mounting(found).layers.mounter.problem)
        return found

    async with contextlib.AsyncExitStack() as stack:
        yield agent


@pytest_asyncio.fixture(loop_scope="package", params=WAYS)
async def mounted(request, _agent_for):
    return await _agent_for(request.param)


@pytest_asyncio.fixture(loop_scope="package")
async def copied(_agent_for):
    return await _agent_for("native-copied")
