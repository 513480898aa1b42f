"""Concurrency, the queue, and cancellation."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from reachbox import AsyncRunner, BadRequest, Busy, Limits, ReachboxError, Runner
from reachbox.sandbox.execution.pool import ContainerPool
from tests.conftest import require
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


async def test_another_subject_and_a_file_tool_pass_a_subject_that_has_filled_the_slots_and_the_queue():
    require("native")
    async with AsyncRunner("native", concurrency=1, queue=1) as runner:
        first = runner.stream(**FOREVER, subject="ana")
        await anext(first)
        queued = asyncio.create_task(runner.run("2", subject="ana"))
        await until_one_is_queued(runner)
        assert (await runner.run("3", subject="bo")).value == "3"
        assert (await runner.run("4", subject="ana", file_tool=True)).value == "4"
        assert not queued.done()
        await first.aclose()
        assert (await queued).value == "2"


async def test_a_run_that_gives_way_leaves_the_readiest_container(monkeypatch):
    monkeypatch.setattr(ContainerPool, "_later", lambda *_: None)  # or its chores may replace that container
    require("native")
    async with AsyncRunner("native") as runner:
        await runner.warm("bare")
        pool = (await runner.engine()).pool
        ((kind, waiting),) = pool._waiting.items()
        readiest = waiting[0].starting.result()
        taken = await asyncio.gather(*(pool.take(kind, leave_one) for leave_one in (True, True, True, False)))
        for container in taken:
            container.close()
        assert [container is readiest for container in taken] == [False, False, False, True]


@pytest.mark.parametrize("name", ["native", pytest.param("nested", marks=pytest.mark.slow)])
async def test_a_subjects_only_run_outweighs_those_of_one_that_has_several(name):
    weight = (
        "import glob\n(path,) = glob.glob('/sys/fs/cgroup/cpu.weight') or glob.glob('/sys/fs/cgroup/cpu/cpu.shares')\n"
    )
    weight += "import time\nwhile int(open(path).read()) in {}: time.sleep(0.01)\nint(open(path).read())"
    async with AsyncRunner(require(name), concurrency=2) as runner:
        usual = int((await runner.run(weight.format(()), subject="bo")).value)
        async with runner.stream(**FOREVER, subject="ana") as one, runner.stream(**FOREVER, subject="ana") as two:
            await asyncio.gather(anext(one), anext(two))
            assert (await runner.run(weight.format([usual]), subject="bo")).value == str(16 * usual)
