"""A run's events as they happen."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Self

from reachbox.sandbox.execution.run import Emit
from reachbox.sandbox.result import Display, Event, Output, Result
from reachbox.units import KIB, MIB

_BUFFERED_EVENTS = 16  # past these, the script waits for its reader
_BUFFERED_BYTES = 64 * MIB  # once it may not wait; past these, it is cancelled


class EventBuffer:
    """The events that a stream's reader has yet to take."""

    def __init__(self, cancel: Callable[[], None]) -> None:
        self.cancel = cancel
        self._events: asyncio.Queue[Output | Display | None] = asyncio.Queue()
        self._taken = asyncio.Event()
        self._size = 0
        self._waits = True

    def stop_waiting(self) -> None:
        """The reader may never come back, so the script must be able to end without it."""
        self._waits = False
        self._taken.set()

    async def put(self, event: Output | Display) -> None:
        while self._waits and self._events.qsize() >= _BUFFERED_EVENTS:
            self._taken.clear()
            await self._taken.wait()
        if not self._waits and self._size > _BUFFERED_BYTES:
            self.cancel()
        else:
            self._size += len(event.data) + KIB
            self._events.put_nowait(event)

    def end(self) -> None:
        self._events.put_nowait(None)

    async def take(self) -> Output | Display | None:
        if event := await self._events.get():
            self._size -= len(event.data) + KIB
            self._taken.set()
        return event


class AsyncStream:
    """Yields output and displays, then the result. Leaving a loop over it early ends the run."""

    def __init__(self, run_id: str, execute: Callable[[Emit], Awaitable[Result]], backlog: EventBuffer) -> None:
        self.run_id = run_id
        self._backlog = backlog
        self._events = _events(execute, backlog)

    def cancel(self) -> None:
        """Stop the script. The stream still ends with a result, whose status is ``cancelled``."""
        self._backlog.stop_waiting()
        self._backlog.cancel()

    def __aiter__(self) -> AsyncIterator[Event]:
        return _Loop(self)

    async def __anext__(self) -> Event:
        return await anext(self._events)

    async def aclose(self) -> None:
        await self._events.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Loop:
    """One ``async for``. Python lets go of it when the loop is left, even if the stream is still in a variable."""

    def __init__(self, stream: AsyncStream) -> None:
        self._stream = stream
        self._under_way: asyncio.AbstractEventLoop | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        self._under_way = asyncio.get_running_loop()
        if isinstance(event := await anext(self._stream), Result):
            self._under_way = None
        return event

    async def aclose(self) -> None:
        await self._stream.aclose()

    def __del__(self) -> None:
        if self._under_way:
            with contextlib.suppress(RuntimeError):  # the event loop has closed, and everything on it has ended
                self._under_way.call_soon_threadsafe(self._stream.cancel)


async def _events(execute: Callable[[Emit], Awaitable[Result]], backlog: EventBuffer) -> AsyncGenerator[Event]:
    running = asyncio.ensure_future(execute(backlog.put))
    running.add_done_callback(lambda _: backlog.end())
    try:
        while event := await backlog.take():
            yield event
        yield running.result()
    finally:
        backlog.stop_waiting()
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
