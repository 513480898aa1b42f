"""Something that is opened at first use and shared by later calls, such as a session or a browser."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

from reachbox.adapters.base import errors
from reachbox.concurrency.tasks import Background

T = TypeVar("T")

CLOSING_S = 10


class SharedResource(Generic[T]):
    """A task of its own enters and leaves it, so that it outlives a call that is cancelled while it opens."""

    def __init__(
        self, opening: Callable[[], AbstractAsyncContextManager[T]], on_failure: Callable[[BaseException], None]
    ) -> None:
        self._opening = opening
        self._on_failure = on_failure
        self._tasks = Background()
        self._opened: asyncio.Future[T] | None = None  # cancelled if it could not be opened
        self._ended = asyncio.Event()

    async def get(self, seconds: float) -> T:
        """Raises a fault that never left, unless it is open within ``seconds``. The next call tries again."""
        if self._opened is None or self._ended.is_set():
            self._opened, self._ended = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._tasks.start(self._hold(self._opened, self._ended))
        opened = self._opened
        if not opened.done():
            await asyncio.wait([opened], timeout=seconds)
        if not opened.done() or opened.cancelled():
            raise errors.unreachable()
        return opened.result()

    def discard(self, value: T | None = None) -> None:
        """Closes it, unless ``value`` is an earlier one. The next call opens another."""
        opened = self._opened
        if value is None or (opened and opened.done() and not opened.cancelled() and opened.result() is value):
            self._ended.set()

    async def aclose(self) -> None:
        self.discard()
        if self._opened and not self._opened.done():
            self._tasks.cancel()
        late = asyncio.get_running_loop().call_later(CLOSING_S, self._tasks.cancel)
        await self._tasks.finish()
        late.cancel()

    async def _hold(self, opened: asyncio.Future[T], ended: asyncio.Event) -> None:
        try:
            async with self._opening() as value:
                opened.set_result(value)
                await ended.wait()
        except (Exception, SystemExit) as error:
            self._on_failure(error)
        finally:
            opened.cancel()
            ended.set()
