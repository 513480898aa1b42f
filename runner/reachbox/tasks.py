"""Tasks that nobody awaits at once, and steps that a cancellation does not stop."""

import asyncio
from collections.abc import Coroutine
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
