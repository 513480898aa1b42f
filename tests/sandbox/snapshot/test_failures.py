"""A snapshot that cannot be taken or loaded is reported, and harms nothing else."""

import asyncio
import os

import pytest

from reachbox import AsyncRunner, BadRequest, Limits, SessionEnded, SnapshotFailed, SnapshotRefused
from reachbox.sandbox.snapshot import loading
from tests.sandbox.snapshot.conftest import LARGE, snapshot_of, state_file

SAVING = "import os, signal\nclass Odd:\n    def __reduce__(self):\n        {}\nx, odd = 1, Odd()"
# It misbehaves only in a container that is given the variable.
LOADING = """
import os
class Odd:
    def __setstate__(self, state):
        if os.path.exists('misbehave'):
            {}
odd = Odd(); odd.a = 1; open('kept', 'w').write('text')
"""


def test_a_hanging_reduce_is_interrupted_and_the_session_goes_on(runner):
    with runner.session() as session:
        session.run(SAVING.format("while True: pass"))
        with pytest.raises(SnapshotFailed, match=r"took over 0\.5 s.*goes on as it was") as failure:
            session.snapshot(timeout=0.5)
        assert failure.value.state_kept
        assert session.run("del odd\nx").value == "1"
        with session.fork() as fork:
            assert fork.run("x").value == "1"


@pytest.mark.parametrize(
    ("line", "cause"), [("os._exit(3)", "ended with code 3"), ("return str, (b'x' * 2**30,)", "more than the 128m")]
)
def test_a_reduce_that_ends_the_interpreter_is_said_to_have(box, line, cause):
    with box.session(limits=Limits(memory="128m")) as session:
        session.run(SAVING.format(line), files={"kept": "text"})
        with pytest.raises(SnapshotFailed, match=f"{cause}.*lost its variables") as failure:
            session.snapshot()
        assert (failure.value.state_kept, box.snapshots()) == (False, [])
        assert session.run("'x' in globals(), open('kept').read()").value == "(False, 'text')"


@pytest.mark.parametrize("large", ["[f'customer {n}' for n in range(1_000_000)]", "'é' * 60_000_000"])
def test_a_variable_that_there_is_no_memory_to_save_is_named_and_its_session_keeps_it(box, large):
    with box.session(limits=Limits(memory="128m")) as session:
        assert session.run(f"before = 1\nlarge = {large}\nafter = [2]").status == "ok"
        snapshot = session.snapshot()
        assert snapshot.skipped == {"large": "saving it needs more memory than the session has free"}
        assert box.run("before, after", snapshot=snapshot).value == "(1, [2])"
        assert (
            session.run("import resource\nlen(large) > 0, resource.getrlimit(resource.RLIMIT_DATA)").value
            == "(True, (-1, -1))"
        )


@pytest.mark.parametrize("code", ["large = bytearray(2**25)", "open('large', 'wb').write(bytes(2**25))"])
def test_past_the_quota_nothing_is_stored_and_the_session_goes_on(box, code):
    with box.session() as session:
        session.run(f"x = 1\n{code}")
        with pytest.raises(BadRequest, match="24m"):
            session.snapshot()
        assert (session.run("x").value, box.snapshots()) == ("1", [])
    assert not any(file.stat().st_size > 2**20 for file in box.settings.blob_folder.glob("*"))


async def test_a_cancelled_snapshot_stores_nothing_and_keeps_the_variables(box):
    async with AsyncRunner(config=box.settings, pool=0) as runner, runner.session() as session:
        await session.run(SAVING.format("while True: pass"))
        taking = asyncio.create_task(session.snapshot(timeout=250))
        while not any(run._deadline for run in session._cells):
            await asyncio.sleep(0.01)
        taking.cancel()
        with pytest.raises(asyncio.CancelledError):
            await taking
        assert ((await session.run("x")).value, await runner.snapshots()) == ("1", [])


@pytest.mark.parametrize("code", ["x = 1", LARGE], ids=["copied", "mapped"])
@pytest.mark.parametrize("damage", ["changed", "cut", "removed"])
def test_a_damaged_state_is_refused_and_its_files_still_open(box, code, damage):
    snapshot = snapshot_of(box, f"{code}\nopen('kept', 'w').write('text')")
    assert box.run("1", snapshot=snapshot).value == "1"
    data = bytearray((file := state_file(box, snapshot)).read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data[:-9] if damage == "cut" else data)
    os.utime(file, (1, 1))  # the kernel's clock for files may not have moved since it was stored
    if damage == "removed":
        file.unlink()
    with box.session(snapshot=snapshot) as session:
        with pytest.raises(SnapshotRefused, match="damaged"):
            session.run("1")
        with pytest.raises(SessionEnded, match="damaged"):
            session.run("1")
    assert snapshot.read("kept").decode() == box.run("cat kept", lang="bash", snapshot=snapshot).stdout == "text"


@pytest.mark.parametrize(
    ("line", "cause"),
    [("raise KeyError('gone')", "gone"), ("os._exit(4)", "code 4"), ("while True: pass", "took over")],
)
def test_no_code_runs_after_a_state_fails_to_load(box, monkeypatch, line, cause):
    snapshot = snapshot_of(box, LOADING.format(line))
    monkeypatch.setattr(loading, "_LEAST_SECONDS", 0.2 if cause == "took over" else 60)
    seen = []
    with pytest.raises(SnapshotRefused, match=f"{cause}.*no code ran"):
        seen.extend(box.stream("print('ran')", snapshot=snapshot, files={"misbehave": ""}, timeout=0.2))
    assert seen == []


@pytest.mark.slow
def test_the_scripts_time_begins_after_loading(box):
    snapshot = snapshot_of(box, LOADING.format("__import__('time').sleep(1.2)"))
    assert box.run("odd.__class__.__name__", snapshot=snapshot, files={"misbehave": ""}, timeout=1).value == "'Odd'"


def test_a_first_cell_that_is_cancelled_while_loading_leaves_the_session_to_start_again(box):
    snapshot = snapshot_of(box, LOADING.format("print('loading'); __import__('time').sleep(99)"))
    with box.session(snapshot=snapshot) as session:
        stream = session.stream("print('ran')", files={"misbehave": ""})
        assert next(stream).text.startswith("loading")
        stream.cancel()
        assert [*stream][-1].status == "cancelled"
        assert session.run("odd.__class__.__name__, os.listdir()").value == "('Odd', ['kept'])"


def test_a_session_that_cannot_import_keeps_its_variables(box):
    with box.session() as session:
        session.run("import sys\nx = 1; sys.meta_path.clear()")
        with pytest.raises(SnapshotFailed, match=r"cannot import.*goes on as it was"):
            session.snapshot()
        assert session.run("x").value == "1"
