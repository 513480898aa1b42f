import errno

import pytest

from reachbox import BadRequest, ContainerLost, Limits, SessionEnded
from reachbox.sandbox.interactive import CommandNotFound, InteractiveSession
from reachbox.sandbox.interactive.commands import KEPT
from tests.sandbox.interactive import cell, eventually, finish, one_loop, read, shell, start

pytestmark = one_loop


async def test_a_command_has_its_input_variables_and_folder(session):
    commands = session.commands
    reader = await start(session, "echo $A; pwd >&2; wc -c; exit 4", env={"A": "b"}, cwd="/tmp", stdin=True, tag="t")
    assert commands.listed() == [reader.info] and reader.info.tag == "t"
    await commands.send_stdin(reader.info.pid, bytes(10**6))
    await commands.close_stdin(reader.info.pid)
    ended = await finish(reader)
    assert (ended.stdout, ended.stderr, ended.exit_code, ended.signal) == ("b\n1000000\n", "/tmp\n", 4, None)
    assert commands.listed() == []
    with pytest.raises(CommandNotFound):
        commands.connect(reader.info.pid)
    assert (await shell(session, "cat; yes | head -1")).stdout == "y\n"


async def test_what_cannot_start_or_take_input_says_why(session):
    for cmd, cwd, named in (("absent", None, "absent"), ("true", "nowhere", "/home/user/nowhere")):
        with pytest.raises(FileNotFoundError) as raised:
            await session.commands.start(cmd, cwd=cwd)
        assert raised.value.filename == named
    for stdin, cause in ((False, "without standard input"), (True, "takes no more")):
        reader = await start(session, "exec <&-; echo; sleep 600", stdin=stdin)
        await anext(reader)
        with pytest.raises(BadRequest, match=cause):
            await session.commands.send_stdin(reader.info.pid, b"x")


async def test_a_kill_takes_the_children_and_spares_the_rest(session):
    other = await start(session, "read; echo spared", stdin=True)
    reader = await start(session, "sleep 600 & setsid sh -c 'echo; exec sleep 600' & wait")
    await anext(reader)
    await session.commands.signal(reader.info.pid)
    assert (await finish(reader)).signal == 9
    await session.commands.close_stdin(other.info.pid)
    assert (await finish(other)).stdout == "spared\n"
    await eventually(lambda: not session._dispatcher.is_busy)


async def test_a_daemon_outlives_its_command_and_may_go_on_printing(session):
    ended = await shell(session, "mkfifo go; (read < go; seq 100000 && echo done > result) & echo left")
    assert (ended.stdout, ended.exit_code) == ("left\n", 0)
    await session.files.write("go", b"\n")
    await eventually(lambda: not session._dispatcher.is_busy)
    assert await read(session, "result") == b"done\n"


async def test_a_slow_reader_loses_nothing_and_holds_up_no_other(session):
    flood = await start(session, "seq 1000000; touch over")
    assert (await cell(session, "import os; os.path.exists('over')")).text == "False"
    assert (await finish(flood)).stdout == "".join(f"{n}\n" for n in range(1, 1000001))


async def test_unread_output_keeps_its_end_and_says_what_it_dropped(session):
    first = await start(session, "seq 500000; echo > done; read", stdin=True)
    first.close()
    await shell(session, "until [ -e done ]; do sleep 0.02; done")
    await eventually(lambda: session.commands._running[first.info.pid].unread.dropped > 3_000_000)
    reader = session.commands.connect(first.info.pid)
    await session.commands.close_stdin(first.info.pid)
    ended, whole = await finish(reader), "".join(f"{n}\n" for n in range(1, 500001))
    assert whole.endswith(ended.stdout) and 0 < len(ended.stdout) < 2 * KEPT
    assert f"{len(whole) - len(ended.stdout):,} bytes" in ended.stderr


async def test_limits_are_named(native_runner):
    async with InteractiveSession(native_runner, limits=Limits(memory="64m", pids=8)) as session:
        killed = await shell(session, "exec python -c 'bytes(1) * 10**8'")
        assert killed.signal == 9 and "64m of memory" in killed.note
        with pytest.raises(OSError, match="limit of 8 processes") as raised:
            for _ in range(8):
                await session.commands.start("sleep", ["600"])
        assert raised.value.errno == errno.EAGAIN
        await session.commands.signal(session.commands.listed()[0].pid)
        assert (await session.files.stat(".")).kind == "folder"


async def test_a_lost_container_fails_its_calls_and_gives_back_its_share(native_runner, session):
    reader = await start(session, "sleep 600")
    admission = (await native_runner.engine()).admission
    session._container._held[0].channel._link.finish()
    with pytest.raises(ContainerLost):
        await anext(reader)
    with pytest.raises(SessionEnded, match="lost"):
        await cell(session, "1")
    await eventually(lambda: not admission.running and not admission._sessions.total)
