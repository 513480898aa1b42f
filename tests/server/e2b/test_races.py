"""Requests for one sandbox that arrive together, in seeded orders."""

import asyncio
import contextlib
import random

import pytest
from e2b import SandboxNotFoundException, TimeoutException
from e2b_code_interpreter import AsyncSandbox

pytestmark = pytest.mark.slow


async def listed():
    return [each.sandbox_id for each in await AsyncSandbox.list().next_items()]


async def test_a_pause_breaks_off_a_long_cell_with_an_error(server):
    sandbox, begun = await AsyncSandbox.create(), asyncio.Event()
    code = "import time; x = 1; print(x, flush=True); time.sleep(600)"
    cell = asyncio.create_task(sandbox.run_code(code, on_stdout=lambda _: begun.set()))
    await begun.wait()
    await sandbox.pause()

    assert (await cell).error.name == "SandboxPaused"
    assert (await (await sandbox.connect()).run_code("x")).text == "1"


@pytest.mark.parametrize("seed", range(3))
async def test_no_write_that_succeeded_is_lost_and_a_kill_is_final(server, seed):
    chance, written = random.Random(seed), []
    sandbox = await AsyncSandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})

    async def write():
        await sandbox.files.write(name := f"{chance.random()}", "x")
        written.append(name)

    async def run():
        name = f"{chance.random()}"
        if not (await sandbox.run_code(f"open({name!r}, 'w').close()")).error:
            written.append(name)

    async def find():
        assert await listed() == [sandbox.sandbox_id]

    async def soon(call, *expected):
        await asyncio.sleep(chance.random() / 20)  # only to vary the order
        with contextlib.suppress(TimeoutException, *expected):  # a pause breaks off what is under way
            await call()

    calls = write, write, run, sandbox.pause, sandbox.connect, sandbox.get_info
    for _ in range(3):
        await asyncio.gather(*(soon(call) for call in [find, *chance.choices(calls, k=8)]))
    await sandbox.connect()
    assert set(written) <= {each.name for each in await sandbox.files.list(".")}

    await asyncio.gather(*(soon(call, SandboxNotFoundException) for call in [*calls, sandbox.pause, sandbox.kill]))
    assert await listed() == []
