"""Concurrency, the queue, and cancellation."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from reachbox import AsyncRunner, BadRequest, Busy, Limits, ReachboxError, Runner
from reachbox.sandbox.execution.admission import Admission
from tests.support.calls import until

FOREVER = {"code": "print('up'); import time; time.sleep(250)", "timeout": 250}


async def until_one_is_queued(runner):
    admission = (await runner.engine()).admission
    await until(lambda: admission.queued == 1)


def test_many_threads_each_get_their_own_answer(runner):
    def ask(number):
        return runner.run(f"import os\n{number}, os.listdir('in')", files={f"in/{number}": b""}).value

    with ThreadPoolExecutor(12) as threads:
        assert [*threads.map(ask, range(24))] == [f"({n}, ['{n}'])" for n in range(24)]


async def test_excess_calls_queue_and_past_the_queue_are_busy(backend):
    async with AsyncRunner(backend, concurrency=1, queue=1, pool=0) as runner:
        first = runner.stream(**FOREVER)
        await anext(first)
        queued = asyncio.create_task(runner.run("2"))
        await until_one_is_queued(runner)
        with pytest.raises(Busy, match="busy: 1 runs are under way and 1 are queued"):
            await runner.run("3")
        assert not queued.done()
        await first.aclose()
        assert (await queued).value == "2"


async def test_cancelling_frees_the_place_wherever_the_run_had_got_to(backend):
    async with AsyncRunner(backend, concurrency=1) as runner:
        for delay in (0, 0.001, 0.003, 0.01, 0.05, 0.6):
            task = asyncio.create_task(runner.run(**FOREVER))
            await asyncio.sleep(delay)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
        assert (await runner.run("1")).value == "1"


async def test_closing_cancels_running_and_queued_runs(backend):
    runner = AsyncRunner(backend, concurrency=1, pool=0)
    running = runner.stream(**FOREVER)
    await anext(running)
    queued = asyncio.create_task(runner.run("print('never')"))
    await until_one_is_queued(runner)
    await runner.close()
    assert [(result.status, result.stdout) for result in (await anext(running), await queued)] == [
        ("cancelled", "up\n"),
        ("cancelled", ""),
    ]
    with pytest.raises(ReachboxError, match="closed"):
        await runner.run("1")


def test_more_memory_than_the_host_has_is_refused(backend):
    with Runner(backend, pool=0) as runner, pytest.raises(BadRequest, match="more than this host can give"):
        runner.run("pass", limits=Limits(memory="4000g"))


@pytest.mark.parametrize("seed", range(20))
async def test_admission_never_overcommits_and_gives_everything_back(seed):
    chance, admission, inside = random.Random(seed), Admission(slots=3, memory=10, queue=8), []

    async def visit(memory):
        await admission.enter(memory)
        inside.append(memory)
        try:
            assert len(inside) <= 3 and sum(inside) <= 10
            for _ in range(chance.randrange(6)):
                await asyncio.sleep(0)
        finally:
            inside.remove(memory)
            admission.leave(memory)

    tasks = []
    for _ in range(200):
        tasks.append(asyncio.create_task(visit(chance.randrange(11))))
        if chance.random() < 0.3:
            chance.choice(tasks[-6:]).cancel()
        for _ in range(chance.randrange(4)):
            await asyncio.sleep(0)
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} <= {type(None), Busy, asyncio.CancelledError}
    assert (admission.running, admission.queued) == (0, 0)
    await asyncio.wait_for(admission.enter(10), 1)
