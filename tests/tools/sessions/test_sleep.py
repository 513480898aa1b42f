"""Sessions sleep instead of ending, and a call is told whatever did not survive. Two may be awake here."""

import asyncio

import pytest

from reachbox.calls.caller import Forbidden, NotFound
from tests.tools.conftest import shared_loop
from tests.tools.sessions.support import END, WOKE, crowd_out, states, stored, value
from tests.tools.test_code import started
from tests.tools.workspaces.agents import within

pytestmark = shared_loop


@pytest.mark.parametrize(
    "agent", ["native", *(pytest.param(name, marks=pytest.mark.slow) for name in ("nested", "docker"))], indirect=True
)
async def test_the_least_recently_used_sleeps_and_wakes_with_what_can_be_carried(agent):
    await agent.put({"own.py": b"def double(n): return 2 * n", "in/a": b"old"})
    await value(agent, "import os, own\nos.chdir('in')\na = b = [21]\nrows = (n for n in a)")
    await value(agent, "x = 't'", "t")
    await value(agent, "x = 'u'", "u")
    assert await states(agent) == {"s": "asleep", "t": "awake", "u": "awake"}
    await agent.put({"in/a": b"new"})
    await value(agent, "x", "t")

    woken = await agent.python("own.double(a[0]), a is b, open('a').read(), 'rows' in dir()", session="s")
    assert (woken["value"], woken["state_kept"], woken["files"]) == ("(42, True, 'new', False)", True, [])
    assert ([*woken["skipped"]], "did not survive" in woken["notes"][0], woken["notes"][-1]) == (["rows"], True, WOKE)
    assert await states(agent) == {"s": "awake", "t": "awake", "u": "asleep"}
    again = await agent.python("1", session="s")
    assert (again["notes"], "skipped" in again) == ([], False)
    assert [await value(agent, "x", name, **END) for name in "ut"] == ["'u'", "'t'"]
    await value(agent, "1", **END)
    assert (await states(agent), await stored(agent)) == ({}, [])


async def test_more_sessions_at_once_than_may_be_awake_all_keep_count(agent):
    count = "n = globals().get('n', 0) + 1\nn"
    counted = await asyncio.gather(*(value(agent, count, name) for name in "abcd" * 3))
    assert [sorted(counted[at::4]) for at in range(4)] == [["1", "2", "3"]] * 4
    assert [*(await states(agent)).values()].count("awake") == 2


async def test_ending_a_session_or_its_workspace_removes_it_asleep_or_in_a_cell(agent):
    default, chat = within(agent, None, "chat")
    for each in default, chat:
        await value(each, "x = 1")
    await crowd_out(agent)
    listed = await agent.sandbox.list_sessions(agent.caller)
    assert [(each.workspace, each.state, each.size > 0) for each in listed] == [
        (None, "asleep", True),
        ("chat", "asleep", True),
    ]
    with pytest.raises(NotFound):
        await agent.sandbox.end_session(agent.other().caller, "s")
    with pytest.raises(Forbidden):
        await agent.sandbox.list_sessions(agent.other("sandbox:files").caller)
    await agent.sandbox.delete_workspace(agent.caller, "chat")
    await agent.sandbox.end_session(agent.caller, "s")
    assert await stored(agent) == []
    for each in default, chat:
        done = await each.python("'x' in dir()", session="s")
        assert (done["value"], len(done["notes"])) == ("False", 1)

    running = await started(agent, "import time\nprint()\ntime.sleep(60)", session="s")
    await agent.sandbox.end_session(agent.caller, "s")
    assert ((await running).data["status"], (await running).data["state_kept"]) == ("cancelled", False)
    await agent.sandbox.delete_workspace(agent.caller, "chat")
    assert await states(agent) == {}


async def test_what_a_caller_left_before_hearing_is_told_to_the_next(agent):
    await value(agent, "rows = (n for n in 'a')")
    await crowd_out(agent)
    waking = await started(agent, "import time\nprint()\ntime.sleep(60)", session="s")
    waking.cancel()
    await asyncio.wait([waking])
    await crowd_out(agent)
    assert [*(await agent.python("1", session="s", **END))["skipped"]] == ["rows"]


@pytest.mark.parametrize("mended", [True, False])
async def test_a_snapshot_that_cannot_be_loaded_runs_nothing_and_is_kept_until_its_session_is_ended(agent, mended):
    await value(agent, "x = 1")
    await crowd_out(agent)
    (snapshot,) = await stored(agent)
    path = agent.reach.services.snapshots.state_file(snapshot)
    path.chmod(0o600)
    whole = path.read_bytes()
    path.write_bytes(bytes(snapshot.state_size))
    assert "nothing was run" in await agent.refused("run_python", code="open('ran', 'w')", session="s")
    assert (await agent.files(), await stored(agent), await states(agent)) == ({}, [snapshot], {"s": "asleep"})
    if mended:
        path.write_bytes(whole)
    else:
        assert "nothing was run" in await agent.refused("run_python", code="", session="s", **END)
    assert await value(agent, "'x' in dir()", **END) == str(mended)


@pytest.mark.parametrize("asleep", [False, True])
async def test_a_copy_never_changes_its_source(agent, asleep):
    await value(agent, "a = [1]\nrows = (n for n in a)")
    if asleep:
        await crowd_out(agent)
    copy = await agent.python("a.append(2)\na", session="t", from_session="s")
    assert (copy["value"], [*copy["skipped"]], "a copy of" in copy["notes"][-1]) == ("[1, 2]", ["rows"], True)
    once = await asyncio.gather(*(agent.python(f"a.append({n})\na", from_session="s") for n in range(3)))
    assert [(each["value"], [*each["skipped"]]) for each in once] == [(f"[1, {n}]", ["rows"]) for n in range(3)]
    assert await states(agent) == {"s": "asleep" if asleep else "awake", "t": "awake"}
    assert await value(agent, "a.append(3)\na, 'rows' in dir()") == f"([1, 3], {not asleep})"
    assert (await agent.python("a", from_session="s"))["value"] == "[1, 3]"
    await value(agent, "1", **END)
    assert await value(agent, "a", "t", **END) == "[1, 2]"


async def test_a_copy_replaces_no_session_and_comes_from_no_other_workspace_or_subject(agent):
    for name in "st":
        await value(agent, f"x = {name!r}", name)
    for _ in "awake", "asleep":
        for name in "st":
            assert "CONFLICT" in await agent.refused("run_python", code="", session=name, from_session="s", **END)
        await crowd_out(agent)
    (snapshot, _), (elsewhere,) = await stored(agent), within(agent, "chat")
    for other in agent.other(), elsewhere:
        for source in {"from_session": "s"}, {"from_snapshot": snapshot.id}, {"from_snapshot": "../x"}:
            assert "NOT_FOUND" in await other.refused("run_python", code="", session="u", **source)
    assert "not both" in await agent.refused("run_python", code="", from_session="s", from_snapshot="a")
    assert await states(agent) == {"s": "asleep", "t": "asleep"}
    assert [await value(agent, "x", name, **END) for name in "st"] == ["'s'", "'t'"]


async def test_a_snapshot_brings_the_files_that_a_workspace_lacks_and_replaces_none(agent):
    await agent.put({"kept": b"theirs", "in/the/way": b"1"})
    await value(
        agent, "import os\nx = 1\nos.mkdir('empty')\nopen('run.sh', 'w').write('ls')\nos.chmod('run.sh', 0o755)"
    )
    await crowd_out(agent)
    await agent.put({"late": b"2"})
    taken = await agent.ok("snapshot_session", session="s")
    await value(agent, "x = 2", **END)
    (chat,) = within(agent, "chat")
    await chat.put({"kept": b"mine", "in": b"a file"})
    await value(chat, "1", "taken")
    assert "CONFLICT" in await chat.refused("run_python", code="", session="taken", from_snapshot=taken["id"])
    await value(chat, "1", "taken", **END)

    code = "x, os.path.isdir('empty'), os.access('run.sh', os.X_OK)"
    done = await chat.python(code, session="s", from_snapshot=taken["id"], **END)
    assert (done["value"], taken["files"]) == ("(1, True, True)", 4)
    assert await chat.files() == {"in": b"a file", "kept": b"mine", "late": b"2", "run.sh": b"ls"}
    added, own = (set(note.rstrip(".").rpartition(": ")[2].split(", ")) for note in done["notes"][-2:])
    assert (added, own) == ({"late", "run.sh"}, {"kept", "in/the/way"})
    assert len((await agent.python("x", from_snapshot=taken["id"]))["notes"]) == 1
    assert "NOT_FOUND" in await agent.other().refused("run_python", code="", from_snapshot=taken["id"])
    assert "NOT_FOUND" in await agent.refused("snapshot_session", session="s")
    assert await states(agent) == {}
