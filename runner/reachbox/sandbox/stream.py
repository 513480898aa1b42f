"""A run's events as they happen."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Self

from reachbox.sandbox.job import Emit, Job
from reachbox.sandbox.result import Event, Result

_BUFFERED_EVENTS = 16  # past these, the script waits for its reader


class AsyncStream:
    """Yields output and displays, then the result. Leaving it early ends the run."""

    def __init__(self, job: Job, execute: Callable[[Emit], Awaitable[Result]], cancel: Callable[[], None]) -> None:
        self.run_id = job.run_id
        self._cancel = cancel
        self._events = _events(execute)

    def cancel(self) -> None:
        """Stop the script. The stream still ends with a result, whose status is ``cancelled``."""
        self._cancel()

    def __aiter__(self) -> AsyncIterator[Event]:
        return self._events

    async def __anext__(self) -> Event:
        return await anext(self._events)

    async def aclose(self) -> None:
        await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def _events(execute: Callable[[Emit], Awaitable[Result]]) -> AsyncGenerator[Event]:
    queue: asyncio.Queue[Event | None] = asyncio.Queue()
    room = asyncio.Semaphore(_BUFFERED_EVENTS)
    abandoned = False

    async def emit(event: Event) -> None:
        if not abandoned:
            await room.acquire()
            queue.put_nowait(event)

    running = asyncio.ensure_future(execute(emit))
    running.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            room.release()
            yield event
        yield running.result()
    finally:
        abandoned = True
        room.release()
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
