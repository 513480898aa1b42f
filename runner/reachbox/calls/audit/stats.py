"""Counts every call, kept in the audit or not, by tool and by minute and hour."""

import asyncio
import math
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from sqlalchemy import Connection, select

from reachbox.calls.call import Trail
from reachbox.calls.envelope import Reply
from reachbox.store import Repository, Store, StoreError, insert_new, writing
from reachbox.store.observing import tool_periods

MINUTE, HOUR = 60, 3600
_GROWTH = 1.05  # from one bucket to the next, so a percentile is at most 5% high
_LEAST_MS = 0.01

Buckets = list[list[int]]  # as stored: the buckets' numbers in rising order, and how many attempts fell in each


@dataclass
class Counts:
    calls: int = 0
    errors: int = 0
    attempts: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))  # by bucket of duration

    def add(self, calls: int, errors: int, buckets: Buckets) -> None:
        self.calls += calls
        self.errors += errors
        attempts = self.attempts
        for bucket, count in zip(*buckets, strict=True):
            attempts[bucket] += count

    @property
    def buckets(self) -> Buckets:
        numbers = sorted(self.attempts)
        return [numbers, [self.attempts[number] for number in numbers]]


def percentiles(buckets: Buckets, *shares: float) -> list[float | None]:
    """In milliseconds. None if no call got as far as an attempt."""
    numbers, seen = buckets[0], list(accumulate(buckets[1]))
    return [round(_GROWTH ** numbers[bisect_left(seen, share * seen[-1])], 2) if seen else None for share in shares]


class Stats(Repository):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._waiting: defaultdict[tuple[int, str], Counts] = defaultdict(Counts)  # by minute and tool
        self._flushing = asyncio.Lock()

    def count(self, tool: str, trail: Trail, reply: Reply, at: float | None = None) -> None:
        tally = self._waiting[int((at or time.time()) // MINUTE) * MINUTE, tool]
        tally.calls += 1
        tally.errors += reply.status in ("failed", "unknown")
        for ms in _attempts(trail):
            tally.attempts[math.ceil(math.log(max(ms, _LEAST_MS), _GROWTH))] += 1

    async def flush(self) -> None:
        await asyncio.shield(self._flush())

    async def _flush(self) -> None:
        async with self._flushing:
            waiting, self._waiting = self._waiting, defaultdict(Counts)
            try:
                if waiting:
                    await self._merge(waiting)
            except StoreError:
                for key, tally in waiting.items():
                    self._waiting[key].add(tally.calls, tally.errors, tally.buckets)
                raise

    @writing
    def _merge(self, db: Connection, waiting: dict[tuple[int, str], Counts]) -> None:
        periods: defaultdict[tuple[int, int, str], Counts] = defaultdict(Counts)
        for (at, tool), tally in waiting.items():
            for seconds in (MINUTE, HOUR):
                periods[seconds, at - at % seconds, tool].add(tally.calls, tally.errors, tally.buckets)
        for (seconds, at, tool), tally in sorted(periods.items()):  # in one order, so that processes never deadlock
            if insert_new(db, tool_periods, seconds=seconds, at=at, tool=tool, **_columns(tally)):
                continue
            this = (tool_periods.c.seconds == seconds) & (tool_periods.c.at == at) & (tool_periods.c.tool == tool)
            stored = db.execute(select(tool_periods).where(this).with_for_update()).one()
            tally.add(stored.calls, stored.errors, stored.buckets)
            db.execute(tool_periods.update().where(this).values(_columns(tally)))


def _columns(tally: Counts) -> dict[str, object]:
    return {"calls": tally.calls, "errors": tally.errors, "buckets": tally.buckets}


def _attempts(trail: Trail) -> Iterator[float]:
    """A timeout bounds one attempt, so refusals, replays and the pauses between retries are not timed."""
    began = 0.0
    for hop, ms, _ in trail.hops:
        if hop in ("response", "fault"):
            yield ms - began
        began = ms
