"""Slots and memory. The runner has two slots."""

import asyncio
import contextlib
import random

import psutil
import pytest

from reachbox import Busy, SnapshotFailed
from reachbox.sandbox.interactive import InteractiveSession
from tests.sandbox.interactive import cell, eventually, one_loop, read, shell, start
from tests.sandbox.processes import living

pytestmark = one_loop


def states_of(word):
    everything = psutil.Process().children(recursive=True)
    return [
        state
        for state in living(lambda each: word in (each.name(), *each.cmdline()) and each.status(), everything)
        if state
    ]


async def test_a_waiting_command_holds_no_slot_and_an_idle_session_is_frozen(native_runner, session):
    admission = (await native_runner.engine()).admission
    reader = await session.commands.start("sleep", ["600.1"])
    await eventually(lambda: not admission.running)
    assert states_of("600.1") == [psutil.STATUS_SLEEPING]
    await session.commands.signal(reader.info.pid)
    await cell(session, "open('/proc/self/comm', 'w').write('left-idle')")
    await eventually(lambda: states_of("left-idle") == [psutil.STATUS_STOPPED])
    assert not admission.running
    assert (await cell(session, "1")).text == "1"


@pytest.mark.slow
async def test_commands_that_compute_take_turns_with_calls_and_each_other(native_runner):
    admission = (await native_runner.engine()).admission
    async with contextlib.AsyncExitStack() as opened:
        sessions = [await opened.enter_async_context(InteractiveSession(native_runner)) for _ in range(3)]
        for session in sessions:
            await session.commands.start("bash", ["-c", "while :; do :; done", "spinner"])
        await eventually(lambda: psutil.STATUS_STOPPED in states_of("spinner"))
        assert admission.running <= 2
        assert (await native_runner.run("1")).value == "1"
        assert [ran.text for ran in await asyncio.gather(*(cell(each, "2") for each in sessions))] == ["2"] * 3
        for session in sessions[1:]:
            await session.close()
        await eventually(lambda: states_of("spinner") == [psutil.STATUS_RUNNING] and admission.running)
    assert (admission.running, admission.queued) == (0, 0)


@pytest.mark.slow
async def test_an_idle_session_sleeps_for_memory_only_if_it_loses_nothing(native_runner, session, monkeypatch):
    admission = (await native_runner.engine()).admission
    monkeypatch.setattr(admission, "memory", native_runner.limits.memory * 3 // 2)
    await cell(session, "x = 1; open('/tmp/a', 'w').write('kept')")
    assert (await native_runner.run("1")).value == "1" and session.asleep
    woken = await cell(session, "x")
    assert (woken.count, woken.text, woken.stderr, await read(session, "/tmp/a")) == (2, "1", "", b"kept")

    reader = await start(session, "sleep 600")
    with pytest.raises(Busy):
        await native_runner.run("1")
    await session.commands.signal(reader.info.pid)
    await cell(session, "numbers = (n for n in range(3))")
    await eventually(lambda: not admission._sessions.pinned)
    with pytest.raises(Busy):
        await native_runner.run("1")
    assert (await cell(session, "next(numbers)")).text == "0" and (await shell(session, "ls -A")).stdout == ""
    await eventually(lambda: is_empty(native_runner))


@pytest.mark.slow
async def test_no_more_sessions_sleep_than_the_memory_needs(native_runner, monkeypatch):
    monkeypatch.setattr("reachbox.sandbox.execution.session_memory._PATIENCE_S", 600)
    admission = (await native_runner.engine()).admission
    monkeypatch.setattr(admission, "memory", native_runner.limits.memory * 3)
    async with contextlib.AsyncExitStack() as opened:
        sessions = [await opened.enter_async_context(InteractiveSession(native_runner)) for _ in range(4)]
        for session in sessions:
            await session.start()
        assert [session.asleep for session in sessions] == [True, False, False, False]
        assert len(await native_runner.snapshots()) == 1
    assert await is_empty(native_runner)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_calls_that_are_given_up_at_any_moment_leave_nothing_held(native_runner, session, seed):
    rng, admission = random.Random(seed), (await native_runner.engine()).admission

    async def command():
        with contextlib.closing(reader := await start(session, "seq 300000")):
            async for _ in reader:
                pass

    async def fork():
        await (await session.fork()).close()

    calls = [
        lambda: cell(session, "print('x' * 10**6)"),
        lambda: cell(session, "x=1", language="bash"),
        lambda: session.files.write("file", bytes(10**6)),
        lambda: session.files.listed("/usr", 2),
        session.contexts.create,
        lambda: session.contexts.restart("python"),
        command,
        fork,
    ]

    async def caller():
        for _ in range(10):
            with contextlib.suppress(TimeoutError, SnapshotFailed):
                async with asyncio.timeout(rng.choice([0, 0.001, 0.005, 0.02, 0.1])):
                    await rng.choice(calls)()

    await asyncio.gather(*(caller() for _ in range(4)))
    for context in session.contexts.listed():
        ran = await cell(session, "echo 2" if context.language == "bash" else "print(2)", context=context.id)
        assert (ran.stdout, ran.error) == ("2\n", None)
    await eventually(lambda: not (session._dispatcher.is_busy or admission.running))
    assert {info.path for info in await session.files.listed(".")} <= {"/home/user/file"}
    await session.close()
    assert (admission.running, admission.queued, admission._sessions.total) == (0, 0, 0)


async def is_empty(runner):
    return not await runner.snapshots()
