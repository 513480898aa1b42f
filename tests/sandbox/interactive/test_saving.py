import asyncio
import contextlib
import itertools

import msgspec
import pytest

from reachbox import Limits, SessionEnded
from reachbox.sandbox.interactive import InteractiveSession, SavedSession
from tests.sandbox.interactive import cell, eventually, finish, one_loop, read, running, shell, start

pytestmark = [one_loop, pytest.mark.slow]


async def test_a_paused_session_resumes_with_its_contexts_links_and_scratch_files(native_runner, session):
    other = await session.contexts.create(cwd="/tmp/own")
    await cell(session, "import os; y = 2; os.chdir('..')", context=other.id)
    await cell(session, "z=3", language="bash")
    await shell(session, "echo a > /tmp/a; ln -s /tmp/a link; mkdir empty")
    async with running(
        session, "x = 1; stream = iter(lambda: 0, 1).__next__; g = (n for n in [1]); print()\nwhile 1: 0"
    ):
        saved = msgspec.json.decode(msgspec.json.encode(await session.pause()), type=SavedSession)
    with pytest.raises(SessionEnded):
        await cell(session, "x")
    assert {"g", "the context bash"} <= saved.not_carried.keys()
    assert not any(name.startswith("/") for name in saved.not_carried)

    async with InteractiveSession(native_runner, saved=saved) as resumed:
        await resumed.start()
        await (await native_runner.snapshot(saved.snapshot_id)).delete()
        first = await cell(resumed, "import os; x, os.getcwd()")
        assert (first.count, first.text) == (2, "(1, '/home/user')") and "restored without" in first.stderr
        assert (await cell(resumed, "1")).stderr == ""
        assert (await cell(resumed, "y, os.getcwd()", context=other.id)).text == "(2, '/tmp')"
        lost = await cell(resumed, "echo -$z", language="bash")
        assert lost.stdout == "-\n" and "the context bash" in lost.stderr
        assert (await shell(resumed, "ls -A; cat link")).stdout == "empty\nlink\na\n"
        await resumed.contexts.remove("bash")
        async with await resumed.fork() as fork:
            assert fork.not_restored == {}


async def test_a_write_that_races_a_pause_is_in_the_snapshot_or_fails(native_runner, session):
    async def write():
        with contextlib.suppress(SessionEnded):
            for number in itertools.count():
                made.append((await session.files.write(str(number), b"whole")).path)

    made = []
    writing = asyncio.create_task(write())
    cells = asyncio.gather(*(cell(session, "while True: pass") for _ in range(2)), return_exceptions=True)
    await eventually(lambda: made)
    async with InteractiveSession(native_runner, saved=(saved := await session.pause())) as resumed:
        await asyncio.gather(writing, cells)
        assert {*made} <= {info.path for info in await resumed.files.listed(".") if info.size == 5}
    await (await native_runner.snapshot(saved.snapshot_id)).delete()


async def test_a_fork_is_apart_and_its_sessions_command_goes_on(session):
    await cell(session, "items = [1]")
    await session.files.write("file", b"old")
    reader = await start(session, "echo a; read; echo b", stdin=True)
    async with await session.fork() as fork:
        assert fork.commands.listed() == [] and [*fork.not_restored] == [f"process {reader.info.pid} (bash)"]
        assert (await cell(fork, "items.append(2); open('file', 'w').write('new'); items")).text == "[1, 2]"
    assert ((await cell(session, "items")).text, await read(session, "file")) == ("[1]", b"old")
    await session.commands.close_stdin(reader.info.pid)
    assert (await finish(reader)).stdout == "a\nb\n"
    assert (await shell(session, "ls -A")).stdout == "file\n"


async def test_scratch_files_with_no_room_to_travel_are_named(native_runner):
    async with InteractiveSession(native_runner, limits=Limits(work="1m")) as session:
        await session.files.write("/tmp/large.bin", bytes(2**21))
        await cell(session, "x = 1")
        async with await session.fork() as fork:
            assert "/tmp/large.bin" in fork.not_restored and (await cell(fork, "x")).text == "1"
