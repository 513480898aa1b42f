"""Processes that share a database never have one session awake twice."""

import asyncio
import random

import pytest

from reachbox import Caller
from tests.conftest import require
from tests.tools.conftest import SANDBOX, Agent
from tests.tools.sessions.support import END, WOKE, states, stored, value
from tests.tools.test_code import started

COUNT = "n = globals().get('n', 0) + 1\nn"


async def test_stopping_interrupts_a_cell_and_the_next_process_wakes_the_session(configured):
    agent, later = await configured(), await configured()
    await value(agent, "x = 1", "idle")
    running = await started(agent, "import time\nx = 2\nprint()\ntime.sleep(60)", session="s")
    await agent.sandbox.stop_sessions()
    assert (await running).data["status"] == "cancelled"
    assert "stopping" in await agent.refused("run_python", code="", session="s")
    assert await states(later) == {"idle": "asleep", "s": "asleep"}
    done = await later.python("x", session="s", **END)
    assert (done["value"], done["notes"]) == ("2", [WOKE])


@pytest.mark.slow
async def test_another_process_copies_takes_over_and_ends_an_awake_session(configured):
    one, two = (
        await configured(sandbox={"snapshot_quota": "100k"}),
        await configured(sandbox={"snapshot_quota": "100k"}),
    )
    await value(one, "x = 1\nrows = (n for n in 'a')")
    assert await value(two, "x", "t", from_session="s") == "1"
    assert "CONFLICT" in await one.refused("run_python", code="", session="t", from_session="s")
    assert await value(one, "x = 2\nnext(rows)") == "'a'"
    assert (await two.python("x", session="s"))["value"] == "2"

    await value(two, "import os\nbig = os.urandom(200_000)")
    for args in {"session": "s"}, {"from_session": "s"}:
        assert "sandbox.snapshot_quota" in await one.refused("run_python", code="", **args)
    assert await value(two, "len(big)") == "200000"
    running = await started(two, "import time\nprint()\ntime.sleep(60)", session="s")
    await one.sandbox.end_session(one.caller, "s")
    assert (await running).data["status"] == "cancelled"
    assert (await value(two, "'x' in dir()"), await stored(one)) == ("False", [])


@pytest.mark.slow
async def test_a_holder_that_was_taken_for_dead_runs_nothing_in_its_copy(project, open_reach, clock):
    project.settings(sandbox={"backend": require("native"), "pool": 0})
    one, two = [Agent(await open_reach(clock=clock), Caller("ana", SANDBOX)) for _ in "12"]
    await value(one, "x = 'first'")
    await one.sandbox._upkeep.aclose()  # as if it were paused
    clock.advance(60)
    taken = await two.python("x = 'second'", session="s")
    assert "stopped without saving" in taken["notes"][0]
    assert await value(one, "x") == "'second'"


@pytest.mark.slow
async def test_calls_at_random_in_two_processes_each_count_once(configured, database, tmp_path):
    settings = {"sandbox": {"sessions": 2, "session_idle": 0.05}, "storage_url": str(tmp_path / "blobs")}
    agents, chance = [await configured(**settings) for _ in "12"], random.Random(0)
    counts = {name: [int(await value(agents[0], COUNT, name))] for name in "abc"}

    async def play(steps):
        for agent, name, copies in steps:
            if copies:
                least = max(counts[name])
                assert int((await agent.python("n += 100\nn - 100", from_session=name))["value"]) >= least
            else:
                counts[name].append(int(await value(agent, COUNT, name)))

    plans = [[(chance.choice(agents), chance.choice("abc"), chance.random() < 0.3) for _ in range(6)] for _ in "1234"]
    await asyncio.gather(*map(play, plans))
    assert all(sorted(seen) == [*range(1, len(seen) + 1)] for seen in counts.values()), counts
