"""A call chooses its timeout, up to the operator's maximum."""

import pytest

from reachbox.sandbox.backends.base import Spec

LIMITS = {"limits": {"timeout": 0.2}, "max_limits": {"timeout": 90}}
SLOW = "import time\ntime.sleep(0.4)"
CALLS = [
    ("run_python", {"code": SLOW}),
    ("run_python", {"code": SLOW, "session": "s"}),
    ("run_shell", {"command": "sleep 0.4"}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("tool", "args"), CALLS, ids=["script", "cell", "shell"])
async def test_a_call_may_ask_for_up_to_the_maximum(configured, tool, args):
    agent = await configured(sandbox=LIMITS)
    assert (await agent.ok(tool, **args, timeout=90))["status"] == "ok"
    stopped = await agent.ok(tool, **args)
    assert stopped["status"] == "timeout"
    assert "after 0.2 s; do less in one run, or call again with a `timeout` of up to 90." in stopped["notes"][0]
    assert "maximum of 90" in await agent.refused(tool, **args, timeout=90.5)


async def test_at_the_maximum_the_note_does_not_say_to_raise_it(configured):
    agent = await configured(sandbox={"limits": {"timeout": 0.05}})
    note = (await agent.python(SLOW))["notes"][0]
    assert ("no call may take longer: split the job" in note, "sandbox.max_limits" in note) == (True, True)
    assert "maximum of 0.05" in await agent.refused("run_python", code=SLOW, timeout=1)


async def test_another_timeout_takes_a_container_that_was_waiting(configured):
    agent = await configured(sandbox={"pool": 1})
    for timeout in 10, 20:
        await agent.python("1", timeout=timeout)
    runtime = agent.sandbox.runtime
    assert {kind.spec for kind in (await runtime.runner.engine()).pool._waiting} == {Spec.of(runtime.limits)}
