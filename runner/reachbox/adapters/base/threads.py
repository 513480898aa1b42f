"""Runs a blocking driver off the event loop, and knows whether an attempt that was given up had been sent."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from reachbox.adapters.base.errors import CONNECT_S, early
from reachbox.calls.envelope import Code, Fault
from reachbox.calls.spec import ConnectionSpec
from reachbox.concurrency.places import Places

T = TypeVar("T")

POOL_SIZE = 8  # unless the connection has a concurrency


def _not_started() -> Fault:
    return Fault(Code.UPSTREAM_TIMEOUT, "could not reach the upstream in time", transient=True)


class Attempt:
    """Either the thread leaves or the caller gives up, never both: a thread cannot be cancelled."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self._choice = threading.Lock()
        self.left = False

    def leave(self) -> None:
        """Called just before the first byte that could have an effect."""
        if not self._choice.acquire(blocking=False):
            raise _not_started()
        self.left = True

    def withdraw(self) -> bool:
        return self._choice.acquire(blocking=False)


class Threads:
    """Each connection has its own, so that one stuck upstream holds up no other. Subjects take turns at them."""

    def __init__(self, connection: ConnectionSpec) -> None:
        self.size = connection.concurrency or POOL_SIZE
        self._executor = ThreadPoolExecutor(self.size, "reachbox-adapter")
        self._places = Places(self.size)

    async def start(self, work: Callable[[], T], subject: str = "") -> T:
        loop = asyncio.get_running_loop()

        def release(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # the thread has outlasted the event loop
                loop.call_soon_threadsafe(self._places.release, subject)

        await self._places.acquire(subject)
        try:
            working = self._executor.submit(work)
        except RuntimeError:  # it was closed meanwhile
            self._places.release(subject)
            raise _not_started() from None
        working.add_done_callback(release)
        return await asyncio.wrap_future(working)

    async def run(self, work: Callable[[Attempt], T], deadline: float | None = None, subject: str = "") -> T:
        """With no deadline, as for a health check, it has as long as connecting may take."""
        attempt = Attempt(deadline or time.monotonic() + CONNECT_S)
        result = asyncio.ensure_future(self.start(lambda: work(attempt), subject))
        try:
            await asyncio.wait([result], timeout=early(attempt.deadline))
            if not result.done() and attempt.withdraw():
                raise _not_started()
            return await result
        finally:
            attempt.withdraw()
            result.cancel()

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
