"""A workspace that is within its quota can be run in."""

import random

from reachbox import Limits
from reachbox.config.settings import SandboxSettings
from reachbox.units import GIB, MIB


async def test_work_follows_the_quota(configured):
    agent = await configured(sandbox={"workspace_quota": "1g", "limits": {"memory": "2g"}})
    assert int((await agent.ok("run_shell", command="df -B1 --output=size . | tail -1"))["stdout"]) > GIB


async def test_a_large_workspace_comes_on_top_of_a_runs_limits(configured):
    agent = await configured(sandbox={"limits": {"memory": "48m", "work": "32m"}})
    await agent.python("", session="early")
    await agent.put({"large": bytes(40 * MIB)})
    code = "import os\nheap = b'x' * 24 * 2**20\nos.path.getsize('large')"
    for session in ({}, {"session": "late"}):
        assert (await agent.python(code, **session))["value"] == str(40 * MIB)
    assert "end_session" in await agent.refused("run_python", code="", session="early")
    assert (await agent.ok("search_files", pattern="x"))["matches"] == []


def test_any_workspace_fits_with_few_different_limits():
    from reachbox.tools.sandbox.limits import limits_for, usual_limits

    assert limits_for(usual_limits(SandboxSettings(workspace_quota="64m")), 104 * MIB) == Limits()
    assert usual_limits(SandboxSettings(workspace_quota="2g")) == Limits(work="448m")
    usual, chance = usual_limits(SandboxSettings(workspace_quota="4g")), random.Random(1)
    chosen = {size: limits_for(usual, size) for size in (chance.randrange(4 * GIB) for _ in range(500))}
    assert all(min(limits.work, limits.memory) >= size + 40 * MIB for size, limits in chosen.items())
    assert all(limits.memory <= usual.memory + 1.5 * size for size, limits in chosen.items())
    assert len({*chosen.values()}) < 12
