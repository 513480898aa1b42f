"""Token buckets and concurrency limits, for each connection and each tool, within this process."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack

from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault
from reachbox.calls.spec import ConnectionSpec, Rate, ToolSpec
from reachbox.calls.tool import Tool

MAX_WAIT_S = 1  # for a token; a model does better with a refusal than with a long silence


class Bucket:
    def __init__(self, rate: Rate) -> None:
        self._size, self._each_s = rate.count, rate.seconds / rate.count
        self._full_at = 0.0

    def wait(self, now: float) -> float:
        """Seconds until a token is there."""
        return max(self._full_at - now - (self._size - 1) * self._each_s, 0)

    def take(self, now: float) -> None:
        self._full_at = max(self._full_at, now) + self._each_s


class Gates:
    """Limits are known by name and size, so a reload that leaves one as it was does not refill it."""

    def __init__(self) -> None:
        self._buckets: dict[tuple[str, Rate], Bucket] = {}
        self._places: dict[tuple[str, int], asyncio.Semaphore] = {}

    async def enter(self, call: Call) -> AbstractContextManager[object]:
        """Waits for a place and a token. Leaving what this returns gives the place back."""
        with ExitStack() as held:
            for name, limits in _limits(call.tool):
                if limits.concurrency:
                    places = self._places.setdefault((name, limits.concurrency), asyncio.Semaphore(limits.concurrency))
                    await _take_place(places, _spare(call))
                    held.callback(places.release)
            await self.token(call, min(MAX_WAIT_S, _spare(call)))
            return held.pop_all()

    async def token(self, call: Call, patience_s: float) -> None:
        buckets = [
            self._buckets.setdefault((name, limits.rate), Bucket(limits.rate))
            for name, limits in _limits(call.tool)
            if limits.rate
        ]
        now = time.monotonic()
        wait = max((bucket.wait(now) for bucket in buckets), default=0)
        if wait > patience_s:
            raise Fault(Code.RATE_LIMITED, f"too many calls; wait {wait:.1f} s", transient=True, retry_after=wait)
        for bucket in buckets:
            bucket.take(now)
        if wait:
            await asyncio.sleep(wait)


def _limits(tool: Tool) -> Iterator[tuple[str, ToolSpec | ConnectionSpec]]:
    yield tool.name, tool.spec
    if tool.connection:
        yield tool.connection.name, tool.connection.spec


def _spare(call: Call) -> float:
    """How long a call can wait and still have one whole attempt within its budget."""
    return max(call.budget_left - call.tool.spec.timeout_s, 0)


async def _take_place(places: asyncio.Semaphore, patience_s: float) -> None:
    try:
        async with asyncio.timeout(patience_s):
            await places.acquire()
    except TimeoutError:
        raise Fault(Code.RATE_LIMITED, "too many calls are running at once", transient=True) from None
