"""What makes a session sleep, and what becomes of one that cannot."""

import asyncio
import errno

import pytest

from reachbox import Caller
from reachbox.sandbox.execution import session_memory
from reachbox.store.blobs import FolderBlobs
from reachbox.tools import builtin_toolsets
from reachbox.tools.sandbox.sessions import awake
from reachbox.units import MIB
from tests.conftest import require
from tests.sandbox.conftest import wheel  # noqa: F401
from tests.tools.conftest import SANDBOX, Agent
from tests.tools.sessions.support import END, HANGS, WOKE, comes_to, crowd_out, states, stored, value


async def with_room_for(agent, sessions):
    (await agent.sandbox.runtime.runner.engine()).admission.memory = sessions * 512 * MIB


async def test_idle_sessions_make_nobody_busy(configured, monkeypatch):
    monkeypatch.setattr(session_memory, "_PATIENCE_S", 600)
    await with_room_for(agent := await configured(), 3)
    users = [agent.other() for _ in range(5)]
    for number, user in enumerate(users):
        await value(user, f"x = {number}")
    assert (await agent.python("1"))["value"] == "1"
    assert [(await states(user))["s"] for user in users] == ["asleep"] * 3 + ["awake"] * 2
    assert await asyncio.gather(*(value(user, "x", **END) for user in users)) == [*"01234"]


@pytest.mark.slow
async def test_a_reply_that_needs_a_container_gets_the_memory_of_its_own_session(configured):
    await with_room_for(agent := await configured(), 1)
    code = "from IPython.display import display\nfrom PIL import Image\nx = 1\ndisplay(Image.new('L', (9000, 9)))"
    reply = await agent.call("run_python", code=code, session="s")
    assert (len(reply.attachments), reply.data["state_kept"], await states(agent)) == (1, True, {"s": "asleep"})
    assert await value(agent, "x", **END) == "1"


async def test_a_sleeping_session_expires_and_its_next_call_is_told(project, open_reach, clock):
    project.settings(sandbox={"backend": require("native"), "pool": 0, "sessions": 2})
    agent = Agent(await open_reach(toolsets=builtin_toolsets(), clock=clock), Caller("ana", SANDBOX))
    await value(agent, "x = 1")
    await crowd_out(agent)
    clock.advance(7 * 86400 - 600)
    assert (await agent.python("x", from_session="s"))["value"] == "1"
    clock.advance(601)
    assert await states(agent) == {}
    assert "longer than sessions are kept" in await agent.refused("run_python", code="", from_session="s")
    done = await agent.python("'x' in dir()", session="s", **END)
    assert (done["value"], "longer than sessions are kept" in done["notes"][0]) == ("False", True)


async def test_one_over_the_quota_gives_way_to_no_session_of_its_own_and_to_others_last(configured, monkeypatch):
    monkeypatch.setattr(session_memory, "_PATIENCE_S", 600)
    agent = await configured(sandbox={"sessions": 1, "snapshot_quota": "100k"})
    await with_room_for(agent, 2)
    await value(agent, "x = 'old'")
    await value(agent, "1", "t", **END)
    await value(agent, "import os\nx, big = 'new', os.urandom(200_000)")
    for args in {"session": "t"}, {"from_session": "s"}:
        assert "sandbox.snapshot_quota" in await agent.refused("run_python", code="", **args)

    await value(bo := agent.other(), "x = 'bo'")
    await value(cy := agent.other(), "x = 'cy'")
    assert [await states(each) for each in (agent, bo, cy)] == [{"s": "awake"}, {"s": "asleep"}, {"s": "awake"}]
    await value(cy, "1", **END)
    await with_room_for(agent, 1)
    assert await value(bo, "x", **END) == "'bo'"
    done = await agent.python("x", session="s", **END)
    assert (done["value"], done["notes"][-1]) == ("'old'", WOKE)
    assert all(words in done["notes"][0] for words in ("older variables", "sandbox.snapshot_quota"))


async def test_a_full_disk_leaves_the_previous_snapshot_whole(configured, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    agent = await configured(sandbox={"session_idle": 0.01})
    await value(agent, "x = 'old'")
    await comes_to(agent, s="asleep")
    previous = await stored(agent)
    with monkeypatch.context() as patch:
        for method in "put", "writer":
            patch.setattr(FolderBlobs, method, full)
        await value(agent, "x = 'new'")
        await comes_to(agent, s="asleep")
    assert await stored(agent) == previous
    done = await agent.python("x", session="s", **END)
    assert (done["value"], "older variables" in done["notes"][0], "No space" in done["notes"][0]) == (
        "'old'",
        True,
        True,
    )


async def test_an_idle_session_outlasts_storage_that_fails_for_a_while(configured, monkeypatch):
    def failing_twice(method):
        def write(*arguments):
            if next(failures, False):
                raise OSError(errno.EIO, "Input/output error")
            return method(*arguments)

        return write

    agent, failures = await configured(sandbox={"session_idle": 0.01}), iter([True, True])
    for name in "put", "writer":
        monkeypatch.setattr(FolderBlobs, name, failing_twice(getattr(FolderBlobs, name)))
    await value(agent, "x = 1")
    await comes_to(agent, s="asleep")
    done = await agent.python("x", session="s", **END)
    assert ([*failures], done["value"], done["notes"]) == ([], "1", [WOKE])


@pytest.mark.slow
async def test_a_hanging_reduce_harms_only_its_own_session(configured, monkeypatch):
    monkeypatch.setattr(awake, "LEAST_SAVE_S", 0)
    await with_room_for(agent := await configured(sandbox={"limits": {"timeout": 1}, "max_limits": {"timeout": 60}}), 1)
    await value(agent, HANGS, timeout=60)
    assert (await agent.other().python("1", timeout=60))["value"] == "1"
    done = await agent.python("'stuck' in dir()", session="s", timeout=60, **END)
    assert done["value"] == "False"
    assert "__reduce__" in str([done["notes"], done.get("skipped")])


async def test_no_sessions_may_be_allowed(configured):
    agent = await configured(sandbox={"sessions": 0})
    assert "allows no sessions" in await agent.refused("run_python", code="", session="s")
    assert await states(agent) == {}


@pytest.mark.slow
async def test_a_session_wakes_with_the_packages_that_it_had(configured, wheel, monkeypatch):  # noqa: F811
    monkeypatch.setenv("UV_OFFLINE", "1")
    agent = await configured(sandbox={"packages": [str(wheel)], "sessions": 2})
    await value(agent, "import greeting", packages=["greeting"])
    await value(agent, "1", "t")
    await value(agent, "import greeting", "t", packages=["greeting"])
    await crowd_out(agent)
    assert [await value(agent, "greeting.TEXT", name, **END) for name in "st"] == ["'hello'"] * 2


async def test_a_session_in_a_mounted_workspace_wakes_in_its_latest_version(configured):
    agent = await configured(sandbox={"sessions": 2})
    await agent.put({"large": bytes(2 * MIB), "own.py": b"N = 1"})
    await value(agent, "import os, own\nopen('made', 'w').write('1')")
    await crowd_out(agent)
    await agent.put({"large": bytes(3 * MIB)})
    assert await value(agent, "own.N, os.path.getsize('large') >> 20, open('made').read()") == "(1, 3, '1')"
    taken = await agent.ok("snapshot_session", session="s")
    assert (taken["files"], taken["size"] >> 20) == (3, 3)
