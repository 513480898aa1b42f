"""Runs a blocking driver off the event loop, and knows whether an attempt that was given up had been sent."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from reachbox.adapters.base.errors import early
from reachbox.calls.envelope import Code, Fault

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
    """Each connection has its own, so that one stuck upstream holds up no other."""

    def __init__(self, size: int) -> None:
        self._executor = ThreadPoolExecutor(size, "reachbox-adapter")

    async def run(self, work: Callable[[Attempt], T], deadline: float) -> T:
        attempt = Attempt(deadline)
        result = asyncio.get_running_loop().run_in_executor(self._executor, work, attempt)
        try:
            await asyncio.wait([result], timeout=early(deadline))
            if not result.done() and attempt.withdraw():
                raise _not_started()
            return await result
        finally:
            attempt.withdraw()
            result.cancel()

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
