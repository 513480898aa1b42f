"""A large state is one read-only file that all its branches share."""

import asyncio
import os

import psutil
import pytest

from reachbox import AsyncRunner, BadRequest, Limits, Runner
from reachbox.config.settings import state_dir
from reachbox.sandbox.snapshot import mapping
from tests.sandbox.processes import eventually, is_gone, newest_keeper
from tests.sandbox.snapshot.conftest import changed, settings_in, snapshot_of

ARRAY = "import os, numpy\nlarge = numpy.ones({}, 'u1')"
DESCRIPTOR = """
(state,) = [n for n in range(3, 30) if os.path.isfile(f'/proc/self/fd/{n}') and os.fstat(n).st_size > 2**20]
"""
TRY_TO_CHANGE = f"""{DESCRIPTOR}
import errno, fcntl, mmap
path = f'/proc/self/fd/{{state}}'
for attempt in (
    lambda: os.open(path, os.O_RDWR), lambda: os.chmod(path, 0o777), lambda: os.truncate(path, 0), lambda: os.utime(path),
    lambda: os.write(state, b'x'), lambda: mmap.mmap(state, 0), lambda: os.link(path, 'mine', src_dir_fd=state),
    lambda: fcntl.fcntl(state, fcntl.F_SETLEASE, fcntl.F_WRLCK),
):
    try:
        attempt()
        print('allowed')
    except OSError:
        pass
print(os.fstatvfs(state).f_flag & os.ST_RDONLY)
"""


def held_files():
    return [file for folder in (state_dir() / "mounted").iterdir() for file in folder.iterdir()]


def test_branches_share_one_file_that_none_can_change(runner):
    snapshot = snapshot_of(runner, ARRAY.format(2**26))
    small = {"snapshot": snapshot, "limits": Limits(memory="64m")}
    if runner.backend == "docker":
        with pytest.raises(BadRequest, match="a copy of the snapshot takes"):
            runner.run("1", **small)
    else:
        with runner.session(**small) as first, runner.session(**small) as second:
            inodes = {each.run(f"{DESCRIPTOR}os.fstat(state).st_ino").value for each in (first, second)}
            assert len(inodes - {None}) == 1
            assert first.run(TRY_TO_CHANGE).stdout == "1\n"
            assert (first.run("large[:9] = 0\nint(large.min())").value, second.run("int(large.min())").value) == (
                "0",
                "1",
            )
    snapshot.delete()


@pytest.fixture
async def copying(tmp_path, monkeypatch):
    """A runner whose storage is on another disk than its mounter's folder."""
    monkeypatch.setattr(mapping, "_link", lambda *_: None)
    async with AsyncRunner(config=settings_in(tmp_path), pool=0) as runner, runner.session() as session:
        await session.run("large = bytearray(2**21)")
        yield runner, [await session.snapshot() for _ in range(3)]


async def test_copies_are_shared_bounded_and_removed(copying, monkeypatch):
    runner, (first, second, third) = copying

    async def copies_after(*snapshots):
        results = await asyncio.gather(*(runner.run("len(large)", snapshot=each) for each in snapshots))
        assert {result.value for result in results} <= {"2097152"}
        await runner._local._engine.loader.states.sweep()
        return len(held_files())

    assert await copies_after(first, first) == 1
    runner._local._engine.loader.states.room = 5 * 2**20
    assert await copies_after(first, second, third) == 2
    assert await copies_after(third) == 2
    await third.delete()
    assert await copies_after() == 1
    monkeypatch.setattr(mapping, "IDLE_S", 0)
    assert await copies_after() == 0


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["keeper", "mounter"])
def test_the_next_run_works_after_a_kill(box, victim):
    snapshot = snapshot_of(box, "large = bytearray(2**21)")
    with Runner(config=box.settings) as runner:
        runner.run("1", snapshot=snapshot)
        eventually(lambda: not held_files())  # the link goes with the run
        keeper = newest_keeper()
        (mounter,) = [child for child in keeper.children() if child.cmdline() == keeper.cmdline()]
        psutil.Process.kill(keeper if victim == "keeper" else mounter)
        eventually(lambda: is_gone(keeper) and is_gone(mounter))
        assert runner.run("len(large)", snapshot=snapshot).value == "2097152"
    assert os.listdir(state_dir() / "mounted") == []


@pytest.mark.slow
def test_where_nothing_can_be_mapped_the_state_is_copied(box, caplog):
    snapshot = snapshot_of(box, "large = bytearray(2**21)")
    (state_dir() / "mounted").write_text("in the way")
    with Runner(config=changed(box.settings, pool=0)) as runner:
        assert runner.run("len(large)", snapshot=snapshot).value == "2097152"
    assert "copied into each container" in caplog.text
