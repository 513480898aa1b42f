"""Who gets a slot, a place in the queue, and memory."""

import asyncio
import random
from collections import Counter

import pytest

from reachbox import Busy
from reachbox.sandbox.execution import admission as rules
from reachbox.sandbox.execution import session_memory
from reachbox.sandbox.execution.admission import Admission
from tests.support.calls import until


@pytest.fixture(autouse=True)
def _no_run_is_young(monkeypatch):
    monkeypatch.setattr(rules, "YOUNG_S", 0)


class Runs:
    """Each is named by its subject's letter and a number."""

    def __init__(self, slots=2, memory=100, queue=20, reserve=0):
        self.admission, self.tasks = Admission(slots, memory, queue, reserve), {}

    async def come(self, names, memory=1, file_tool=False):
        for name in names.split():
            self.tasks[name] = asyncio.create_task(self.admission.enter(memory, name[0], file_tool))
        return await self.running()

    async def end(self, name):
        self.admission.leave(self.tasks.pop(name).result())
        return await self.running()

    async def running(self):
        for _ in range(3):
            await asyncio.sleep(0)
        return " ".join(name for name, task in self.tasks.items() if task.done() and not task.exception())

    def refused(self):
        return [name for name, task in self.tasks.items() if task.done() and isinstance(task.exception(), Busy)]


async def test_one_subject_has_every_slot_until_others_come_and_then_they_share():
    runs = Runs(slots=4)
    assert await runs.come("a1 a2 a3 a4 a5 a6") == "a1 a2 a3 a4"
    assert await runs.come("b1 b2 b3") == "a1 a2 a3 a4 b1"
    assert await runs.end("a1") == "a2 a3 a4 b1"
    assert await runs.end("a2") == "a3 a4 b1 b2"
    assert await runs.end("a3") == "a4 a5 b1 b2"


async def test_a_crowd_gets_no_spare_slots_and_goes_round():
    runs = Runs()
    assert await runs.come("a1 b1 a2 a3 c1 c2 d1") == "a1 b1"
    order = [await runs.end(name) for name in ("a1", "b1", "a2", "c1")]
    assert order == ["b1 a2", "a2 c1", "c1 d1", "a3 d1"]


async def test_file_tools_have_room_when_subjects_have_taken_the_spare_slots_too():
    runs = Runs()
    assert await runs.come("a1 a2 b1 c1") == "a1 a2 b1"
    assert await runs.come("a3 a4 c2 d1", file_tool=True) == "a1 a2 b1 a3 c2"


async def test_a_full_queue_refuses_the_newest_of_the_busiest():
    runs = Runs(queue=3)
    await runs.come("a1 b1 a2 a3 a4 a5")
    assert runs.refused() == ["a5"]
    await runs.come("c1 d1 d2")
    assert (runs.refused(), runs.admission.queued) == (["a3", "a4", "a5", "d2"], 3)


async def test_after_another_subject_has_come_a_flood_leaves_cores_free_unless_its_runs_last(monkeypatch):
    monkeypatch.setattr(rules, "SHARED_S", 1000)
    monkeypatch.setattr(rules, "YOUNG_S", 1000)
    runs = Runs(slots=4)
    await runs.come("a1 a2 a3 a4 a5 a6 a7 b1")
    assert [runs.tasks[name].result().favoured for name in ("a1", "a4", "b1")] == [False, False, True]
    assert not runs.tasks["a4"].result().gives_way
    assert [await runs.end(name) for name in ("b1", "a1", "a2", "a3", "a4")][-3:] == ["a3 a4", "a4", "a5"]
    assert runs.tasks["a5"].result().gives_way
    monkeypatch.setattr(rules, "YOUNG_S", 0.01)
    await runs.come("a8 a9")
    await until(lambda: runs.admission.running == 4)


async def test_a_subjects_further_runs_leave_memory_for_another_unless_it_is_the_only_one():
    runs = Runs(slots=8, memory=9, reserve=3)
    assert await runs.come("a1 a2 a3", memory=3) == "a1 a2"
    assert await runs.come("b1", memory=3) == "a1 a2 b1"
    alone = Admission(8, 9, 0, reserve=3)
    for _ in range(3):
        await alone.enter(3)


async def test_small_runs_pass_a_large_one_only_in_memory_that_it_will_not_need():
    runs = Runs(slots=8, memory=10)
    await runs.come("a1", memory=4)
    await runs.come("b1", memory=7)
    assert await runs.come("c1 d1", memory=2) == "a1 c1"
    assert await runs.come("d2", memory=0) == "a1 c1 d2"
    assert await runs.end("a1") == "b1 c1 d2"


async def test_the_longest_idle_sessions_are_asked_for_just_the_memory_that_is_lacking(monkeypatch):
    monkeypatch.setattr(session_memory, "_PATIENCE_S", 1000)
    runs, asked = Runs(memory=8), []
    held = [runs.admission.hold(2, lambda number=number: asked.append(number)) for number in range(4)]
    assert (await runs.come("a1", memory=3), asked) == ("", [])
    for number in 2, 0, 1:
        held[number].idle()
    assert (await runs.running(), asked) == ("", [2, 0])
    held[0].busy()
    held[2].release()
    assert (await runs.running(), asked) == ("", [2, 0, 1])
    held[1].release()
    assert await runs.running() == "a1"


async def test_a_session_that_does_not_fall_asleep_is_passed_over(monkeypatch):
    monkeypatch.setattr(session_memory, "_PATIENCE_S", 0.01)
    admission = Admission(2, 4, 2)
    admission.hold(2, lambda: None).idle()
    (willing := admission.hold(2, lambda: willing.release())).idle()
    await asyncio.wait_for(admission.enter(2), 60)
    admission.hold(3)
    with pytest.raises(Busy, match="open sessions hold"):
        await admission.enter(2)


@pytest.mark.parametrize("seed", range(20))
async def test_it_never_overcommits_leaves_nobody_waiting_and_gives_everything_back(seed):
    chance, admission, inside = random.Random(seed), Admission(slots=3, memory=10, queue=8, reserve=2), []
    subjects, sessions = "aaabcde"[: 1 + seed % 7], {}

    async def visit(memory, subject, file_tool):
        inside.append(ticket := await admission.enter(memory, subject, file_tool))
        try:
            assert sum(each.memory for each in inside) + sum(sessions.values()) <= 10
            lines = Counter(each.line for each in inside)
            assert len(inside) - len(lines) < 3 and len(inside) <= 3 + 3 + 2
            for _ in range(chance.randrange(6)):
                await asyncio.sleep(0)
            if chance.random() < 0.2:
                held = admission.hold(memory, lambda: (sessions.pop(held), held.release()))
                sessions[held] = memory
                asyncio.get_running_loop().call_soon(held.idle)
        finally:
            inside.remove(ticket)
            admission.leave(ticket)

    tasks = []
    for _ in range(200):
        tasks.append(asyncio.create_task(visit(chance.randrange(11), chance.choice(subjects), chance.random() < 0.2)))
        if chance.random() < 0.3:
            chance.choice(tasks[-6:]).cancel()
        for _ in range(chance.randrange(4)):
            await asyncio.sleep(0)
    outcomes = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 60)
    assert {type(outcome) for outcome in outcomes} <= {type(None), Busy, asyncio.CancelledError}
    assert (admission.running, admission.queued) == (0, 0)
    await asyncio.wait_for(admission.enter(10), 60)
