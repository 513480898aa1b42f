"""`session(sleep=True)`."""

import asyncio

import pytest

from reachbox import AsyncRunner, Busy, Limits, SessionEnded
from reachbox.sandbox.execution import session_memory
from tests.sandbox.processes import eventually

TOO_LARGE = "large = bytearray(2**25)"


def test_an_idle_session_sleeps_and_wakes_as_it_was(box):
    with box.session(sleep=True, idle_timeout=0.05, limits=Limits(work="3m")) as session:
        session.run("import os\nx, lines = 0, (line for line in 'ab')", files={"kept": "text"})
        eventually(lambda: session.asleep)
        woken = session.run("x += 1\nx, open('kept').read(), os.statvfs('.').f_blocks // 256")
        assert (woken.value, [*woken.not_restored], woken.files) == ("(1, 'text', 3)", ["lines"], {})
        eventually(lambda: session.asleep)
        assert session.run("cat kept", lang="bash").stdout == "text"
        assert session.run("x").value == "1"
        eventually(lambda: session.asleep)
    assert (box.snapshots(), session.asleep) == ([], False)


def test_no_cell_is_lost_to_a_sleep_that_begins_beside_it(box):
    with box.session(sleep=True, idle_timeout=1e-6) as session:
        session.run("x = 0")
        for number in range(1, 16):
            if number % 5 == 0:
                eventually(lambda: session.asleep)
            assert session.run("x += 1\nx").value == str(number)
    assert box.snapshots() == []


def test_a_session_that_cannot_sleep_or_wake_says_why(box):
    with box.session(sleep=True, idle_timeout=0.01) as session:
        session.run(TOO_LARGE)
        eventually(lambda: session.ended)
        assert "could not sleep" in session.ended and "24m" in session.ended
    with box.session(sleep=True, idle_timeout=0.01) as session:
        session.run("x = 1")
        eventually(lambda: session.asleep)
        box.snapshots()[0].delete()
        with pytest.raises(SessionEnded, match="expired or been deleted"):
            session.run("x")


async def test_it_sleeps_when_its_memory_is_needed_or_else_keeps_its_variables(box):
    async with AsyncRunner(config=box.settings, pool=0) as runner:
        large = Limits(memory=(await runner.capacity())[1] * 2 // 3)
        async with runner.session(sleep=True, limits=large) as session:
            cell = asyncio.create_task(session.run("x = 1"))
            while not runner._local._engine.admission.running:
                await asyncio.sleep(0)
            assert (await runner.run("2", limits=large)).value == "2"
            assert cell.done() and session.asleep
            await session.run(TOO_LARGE)
            with pytest.raises(Busy, match="open sessions hold"):
                await runner.run("2", limits=large)
            assert (await session.run("x")).value == "1"


async def test_only_as_many_sleep_as_a_waiting_run_needs(box, monkeypatch):
    monkeypatch.setattr(session_memory, "_PATIENCE_S", 600)
    async with AsyncRunner(config=box.settings, pool=0) as runner:
        share = Limits(memory=(await runner.capacity())[1] * 2 // 7)
        sessions = [runner.session(sleep=True, limits=share) for _ in range(3)]
        for session in sessions:
            await session.run("x = 1")
        await runner.run("1", limits=share)
        assert [session.asleep or session._falling_asleep for session in sessions] == [True, False, False]
