"""Token buckets and concurrency limits, for each connection and each tool, and rates for each of their subjects.

Buckets are in the database when machines can share it, so that a rate holds in total. Places are this process's own.
"""

import asyncio
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack

from sqlalchemy import Connection, select

from reachbox.calls.call import Call, sha
from reachbox.calls.envelope import Code, Fault
from reachbox.calls.spec import ConnectionSpec, Rate, ToolSpec
from reachbox.calls.tool import Tool
from reachbox.concurrency.places import Places
from reachbox.store import NOW, Store, StoreError, insert_new
from reachbox.store.tables import buckets

MAX_WAIT_S = 1  # for a token; a model does better with a refusal than with a long silence


class Bucket:
    def __init__(self, rate: Rate, full_at: float = 0) -> None:
        self._size, self._each_s = rate.count, rate.seconds / rate.count
        self.full_at = full_at

    def wait(self, now: float) -> float:
        """Seconds until a token is there."""
        return max(self.full_at - now - (self._size - 1) * self._each_s, 0)

    def take(self, now: float) -> None:
        self.full_at = max(self.full_at, now) + self._each_s


class RateLimits:
    """Limits are known by name and size, so a reload that leaves one as it was does not refill it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._buckets: dict[str, Bucket] = {}
        self._kept = 0  # how many buckets the last pruning left
        self._places: dict[tuple[str, int], Places] = {}

    async def enter(self, call: Call) -> AbstractContextManager[object]:
        """Waits for a place and a token. Leaving what this returns gives the place back."""
        with ExitStack() as held:
            for name, limits in _limits(call.tool):
                if limits.concurrency:
                    places = self._places.setdefault((name, limits.concurrency), Places(limits.concurrency))
                    await _take_place(places, call)
                    held.callback(places.release, call.caller.subject)
            await self.token(call, min(MAX_WAIT_S, _spare(call)))
            return held.pop_all()

    async def token(self, call: Call, patience_s: float) -> None:
        rates = {f"{name} {rate.count}/{rate.seconds}": rate for name, rate in _rates(call)}
        if rates and self._store.is_shared:
            try:
                wait = await self._store.write(lambda db: _take_shared(db, rates, patience_s))
            except StoreError:
                raise Fault(Code.UNAVAILABLE, "the rate limit cannot be checked now", transient=True) from None
        else:
            self._prune(now := self._store.clock.monotonic())
            own = [self._buckets.setdefault(name, Bucket(rate)) for name, rate in rates.items()]
            wait = _take(own, now, patience_s)
        if wait:
            await asyncio.sleep(wait)

    def _prune(self, now: float) -> None:
        """A full bucket is the same as none, and there is one for each subject that has ever called."""
        if len(self._buckets) > 2 * self._kept:
            self._buckets = {name: bucket for name, bucket in self._buckets.items() if bucket.full_at > now}
            self._kept = len(self._buckets)


def _take(each: Collection[Bucket], now: float, patience_s: float) -> float:
    """Takes a token from all or from none. Returns the seconds until they may be used."""
    wait = max((bucket.wait(now) for bucket in each), default=0)
    if wait > patience_s:
        raise Fault(Code.RATE_LIMITED, f"too many calls; wait {wait:.1f} s", transient=True, retry_after=wait)
    for bucket in each:
        bucket.take(now)
    return wait


def _take_shared(db: Connection, rates: Mapping[str, Rate], patience_s: float) -> float:
    held = {}
    for name in sorted(rates):  # locked in one order everywhere
        insert_new(db, buckets, name=name, full_at=0)
        full_at = db.execute(select(buckets.c.full_at).filter_by(name=name).with_for_update()).scalar_one()
        held[name] = Bucket(rates[name], full_at)
    wait = _take(held.values(), db.execute(select(NOW)).scalar_one(), patience_s)
    for name, bucket in held.items():
        db.execute(buckets.update().filter_by(name=name).values(full_at=bucket.full_at))
    return wait


def _limits(tool: Tool) -> Iterator[tuple[str, ToolSpec | ConnectionSpec]]:
    yield tool.name, tool.spec
    if tool.connection:
        yield tool.connection.name, tool.connection.spec


def _rates(call: Call) -> Iterator[tuple[str, Rate]]:
    for name, limits in _limits(call.tool):
        if limits.rate:
            yield name, limits.rate
        if limits.rate_per_subject:
            yield f"{name} for {sha(call.caller.subject)}", limits.rate_per_subject


def _spare(call: Call) -> float:
    """How long a call can wait and still have one whole attempt within its budget."""
    return max(call.budget_left - call.tool.spec.timeout_s, 0)


async def _take_place(places: Places, call: Call) -> None:
    try:
        async with asyncio.timeout(_spare(call)):
            await places.acquire(call.caller.subject)
    except TimeoutError:
        raise Fault(Code.RATE_LIMITED, "too many calls are running at once", transient=True) from None
