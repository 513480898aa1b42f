"""Ways to call an interactive session and gather what it gives."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from reachbox.sandbox.interactive import CellError, CellResult, CommandOutput
from reachbox.sandbox.result import Output

one_loop = pytest.mark.asyncio(loop_scope="package")


async def cell(session, code, **options):
    first, *events = [event async for event in session.run_code(code, **options)]
    results = [event for event in events if isinstance(event, CellResult)]
    streams = {
        name: "".join(event.text for event in events if isinstance(event, Output) and event.kind == name)
        for name in ("stdout", "stderr")
    }
    return SimpleNamespace(
        count=first.count,
        results=[result.forms for result in results],
        text=next((result.forms["text/plain"] for result in results if result.is_main), None),
        error=next((event for event in events if isinstance(event, CellError)), None),
        **streams,
    )


@contextlib.asynccontextmanager
async def running(session, code, **options):
    """A cell that has printed something, and is interrupted on leaving."""
    async with contextlib.aclosing(session.run_code(code, **options)) as events:
        while not isinstance(await anext(events), Output):
            pass
        yield events


async def start(session, script, **options):
    return await session.commands.start("/bin/bash", ["-l", "-c", script], **options)


async def finish(reader):
    *pieces, end = [event async for event in reader]
    assert all(isinstance(piece, CommandOutput) for piece in pieces)
    out, err = (b"".join(piece.data for piece in pieces if piece.stream == name) for name in ("stdout", "stderr"))
    return SimpleNamespace(stdout=out.decode(), stderr=err.decode(), **vars(end))


async def shell(session, script, **options):
    return await finish(await start(session, script, **options))


async def read(session, path, **options):
    return b"".join([piece async for piece in session.files.read(path, **options)])


async def eventually(condition):
    async with asyncio.timeout(60):
        while not (await found if asyncio.iscoroutine(found := condition()) else found):
            await asyncio.sleep(0.02)
