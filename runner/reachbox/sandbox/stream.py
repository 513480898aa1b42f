"""A run's events as they happen."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Protocol, Self, TypeVar

from reachbox.concurrency.events import EventBuffer
from reachbox.sandbox.result import Display, Output, Result, RunEvent
from reachbox.units import MIB

_ROOM = 64 * MIB  # for events, once the script may not wait for its reader; past this, it is cancelled


class Streamable(Protocol):
    """A run, here or on a server."""

    run_id: str
    events: EventBuffer[Output | Display] | None


R = TypeVar("R", bound=Streamable)


class AsyncStream(AbstractAsyncContextManager["AsyncStream"]):
    """Yields output and displays, then the result. Leaving a loop over it early ends the run."""

    def __init__(self, run: R, execute: Callable[[R], Awaitable[Result]], cancel: Callable[[R], None]) -> None:
        self._run: Streamable = run
        self._buffer = run.events = EventBuffer(_ROOM)
        self._cancel = partial(cancel, run)
        self._events = _events(partial(execute, run), self._buffer)

    @property
    def run_id(self) -> str:
        """A server chooses its own, so there it is empty until the first event."""
        return self._run.run_id

    def cancel(self) -> None:
        """Stop the script. The stream still ends with a result, whose status is ``cancelled``."""
        self._buffer.stop_waiting()
        self._cancel()

    def __aiter__(self) -> AsyncIterator[RunEvent]:
        return _Loop(self)

    async def __anext__(self) -> RunEvent:
        return await anext(self._events)

    async def aclose(self) -> None:
        await self._events.aclose()

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class _Loop:
    """One ``async for``. Python lets go of it when the loop is left, even if the stream is still in a variable."""

    def __init__(self, stream: AsyncStream) -> None:
        self._stream = stream
        self._under_way: asyncio.AbstractEventLoop | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> RunEvent:
        self._under_way = asyncio.get_running_loop()
        if isinstance(event := await anext(self._stream), Result):
            self._under_way = None
        return event

    async def aclose(self) -> None:
        await self._stream.aclose()

    def __del__(self) -> None:
        if self._under_way:
            with suppress(RuntimeError):  # the event loop has closed, and everything on it has ended
                self._under_way.call_soon_threadsafe(self._stream.cancel)


async def _events(
    execute: Callable[[], Awaitable[Result]], buffer: EventBuffer[Output | Display]
) -> AsyncGenerator[RunEvent]:
    running = asyncio.ensure_future(execute())
    running.add_done_callback(lambda _: buffer.end())
    try:
        while event := await buffer.take():
            yield event
        yield running.result()
    finally:
        buffer.stop_waiting()
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
