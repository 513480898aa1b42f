"""Tasks that nobody awaits at once, chores that repeat, and steps that a cancellation does not stop."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Background:
    """Holds on to tasks until they end, since the event loop does not."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def finish(self) -> None:
        while pending := [task for task in self._tasks if not task.done()]:
            await asyncio.wait(pending)


class Periodic:
    """Repeats chores until it is closed. A chore that fails is reported, and is tried again at its next turn."""

    def __init__(self, report: Callable[[Exception], None]) -> None:
        self._report, self._loops = report, Background()

    def every(self, seconds: float, chore: Callable[[], Awaitable[object]], wake: asyncio.Event | None = None) -> None:
        """Waits ``seconds`` before each turn, or only until ``wake`` is set."""
        self._loops.start(self._repeat(seconds, chore, wake))

    async def attempt(self, chore: Callable[[], Awaitable[object]]) -> None:
        """One turn, now."""
        try:
            await chore()
        except Exception as error:
            self._report(error)

    async def aclose(self) -> None:
        self._loops.cancel()
        await self._loops.finish()

    async def _repeat(self, seconds: float, chore: Callable[[], Awaitable[object]], wake: asyncio.Event | None) -> None:
        wake = wake or asyncio.Event()
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await wake.wait()
            wake.clear()
            await self.attempt(chore)


async def to_the_end(step: Coroutine[Any, Any, T] | asyncio.Future[T], *, then_cancel: bool) -> T:
    """A cancellation waits for ``step`` to end. It is then raised, or dropped as too late."""
    task, caller, cancelled = asyncio.ensure_future(step), asyncio.current_task(), None
    assert caller
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            if then_cancel:
                cancelled = error
            else:
                caller.uncancel()
    if cancelled:
        raise cancelled
    return task.result()


async def clean_up_on_a_thread(step: Callable[[], None]) -> None:
    try:
        await asyncio.to_thread(step)
    except RuntimeError:  # the interpreter is exiting, and starts no more threads
        step()
