"""Prunes history by age and by size. Nothing that still decides a call's fate is history.

No volume of other calls removes the record of a write, which goes by age alone.
"""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    LargeBinary,
    Text,
    exists,
    func,
    literal,
    select,
    true,
    tuple_,
    type_coerce,
)

from reachbox.config.settings import RetentionSettings
from reachbox.store import NOW, Repository, Store, reading, writing
from reachbox.store.sql import Json
from reachbox.store.tables import alerts, aliases, audit, inbox, ledger, run_records, tool_periods

CHUNK = 1000  # rows to a transaction, so that a claim never waits long for the writer
_PER_COLUMN, _PER_INDEX = 8, 32  # bytes that a row takes beside its text

_CLAIMED = exists().where(ledger.c.key == audit.c.key) & type_coerce(audit.c.hops, Text).contains('{"hop":"key",')
_DECIDED = audit.c.effect.is_(None)  # a person's decision is no tool's call
_DONE = (audit.c.status == "succeeded") & (_DECIDED | (audit.c.key.is_(None) & (audit.c.effect != "read")))
_IS_WRITE = audit.c.tool.not_in(("run_python", "run_shell", "run_code")) & ~audit.c.replayed & (_DONE | _CLAIMED)
_USED_BYTES = {
    "sqlite": "SELECT (page_count - freelist_count) * page_size"
    " FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
    "postgresql": "SELECT pg_database_size(current_database())",
}


@dataclass(frozen=True)
class _Prunable:
    at: Column[Any]
    only: ColumnElement[bool]
    counted: ColumnElement[bool] = field(default_factory=true)  # the rows that take from the size

    @property
    def weight(self) -> ColumnElement[int]:
        table = self.at.table
        long = (column for column in table.c if isinstance(column.type, Text | Json | LargeBinary))
        weight: ColumnElement[int] = literal(_PER_COLUMN * len(table.c) + _PER_INDEX * len(table.indexes))
        return sum((func.coalesce(func.length(column), 0) for column in long), weight)


class Retention(Repository):
    def __init__(self, store: Store, settings: RetentionSettings) -> None:
        super().__init__(store)
        self._settings = settings
        self._by_age: dict[str, _Prunable] = {}
        self._by_size: dict[str, _Prunable] = {}
        for table in (audit, alerts, tool_periods, run_records):
            self.register(table.c.at)
        self._by_size[audit.name] = _Prunable(audit.c.at, ~_IS_WRITE, ~_IS_WRITE)
        # By age alone: an upstream may still remember a spent key, and a caller still ask about an ended item.
        self.register(ledger.c.created_at, _decides_nothing(), by_size=False)
        self.register(inbox.c.created_at, inbox.c.state.in_(("done", "rejected", "lapsed", "withdrawn")), by_size=False)
        self.register(aliases.c.expires_at, by_size=False)

    def register(self, at: Column[Any], only: ColumnElement[bool] | None = None, *, by_size: bool = True) -> None:
        """Prunes a further table. ``at`` is its indexed time; rows that do not meet ``only`` always stay."""
        self._by_age[at.table.name] = prunable = _Prunable(at, true() if only is None else only)
        if by_size:
            self._by_size[at.table.name] = prunable

    async def prune(self) -> None:
        await self._drop_between(list(self._by_age.values()), -math.inf, time.time() - self._settings.days * 86400)
        size = int(self._settings.size)
        if await self._used_bytes() <= size:
            return  # the usual case, which should not pay for weighing every row
        runs = [each for each in self._by_size.values() if each.at.table is run_records]
        calls = [each for each in self._by_size.values() if each.at.table is not run_records]
        of_runs, of_calls = await self._weight(runs), await self._weight(calls)
        # Each has half for itself, and whatever the other leaves unused.
        await self._shed(runs, of_runs - max(size // 2, size - of_calls))
        await self._shed(calls, of_calls - max(size // 2, size - of_runs))

    async def _shed(self, tables: list[_Prunable], excess: int) -> None:
        since = -math.inf  # so that the rows which stay are passed only once
        while excess > 0 and (oldest := await self._oldest(tables, since, excess)):
            await self._drop_between(tables, since, until := oldest[-1][0])
            since, excess = until, excess - sum(weight for _, weight in oldest)

    async def _drop_between(self, tables: list[_Prunable], since: float, until: float) -> None:
        for table in tables:
            while await self._drop(table, since, until) == CHUNK:
                pass

    @writing
    def _drop(self, db: Connection, prunable: _Prunable, since: float, until: float) -> int:
        table, due = prunable.at.table, prunable.at.between(since, until) & prunable.only
        chunk = select(*table.primary_key).where(due).limit(CHUNK)
        # `due` is tested again, since on PostgreSQL a row may have been claimed anew meanwhile.
        return db.execute(table.delete().where(tuple_(*table.primary_key).in_(chunk), due)).rowcount

    @reading
    def _used_bytes(self, db: Connection) -> int:
        return int(db.exec_driver_sql(_USED_BYTES[db.dialect.name]).scalar_one())

    @reading
    def _weight(self, db: Connection, tables: list[_Prunable]) -> int:
        sums = (select(func.sum(each.weight)).select_from(each.at.table).where(each.counted) for each in tables)
        return sum(db.scalar(query) or 0 for query in sums)

    @reading
    def _oldest(self, db: Connection, tables: list[_Prunable], since: float, excess: int) -> list[tuple[float, int]]:
        """The times and weights of the oldest rows of all: one chunk, or as many as weigh ``excess``."""
        queries = (
            select(each.at, each.weight).where(each.only, each.at >= since).order_by(each.at).limit(CHUNK)
            for each in tables
        )
        rows = sorted((at, weight) for query in queries for at, weight in db.execute(query))[:CHUNK]
        for count, (_, weight) in enumerate(rows, 1):
            if (excess := excess - weight) <= 0:
                return rows[:count]
        return rows


def _decides_nothing() -> ColumnElement[bool]:
    """A write past its window may still be what shows that an earlier one, within a longer window, was overwritten."""
    this = ledger.c
    spent = (this.state == "succeeded") & (this.expires_at <= NOW)
    for_resource = _is_last_after_a_replayable(["resource"], ["subject", "resource_kind"])
    for_upstream = _is_last_after_a_replayable(["subject", "upstream"], [])
    return ((this.state == "failed") | (spent & ~for_resource & ~for_upstream)) & (this.lease_until < NOW)


def _is_last_after_a_replayable(shared: list[str], alike: list[str]) -> ColumnElement[bool]:
    this, earlier, later = ledger.c, ledger.alias().c, ledger.alias().c
    replays = (earlier.state == "succeeded") & (earlier.expires_at.is_(None) | (earlier.expires_at > NOW))
    before = exists().where(
        *(earlier[name] == this[name] for name in shared), earlier.ended_at < this.ended_at, replays
    )
    same = (later[name] == this[name] for name in (*shared, *alike, "state"))
    return ~exists().where(*same, later.ended_at > this.ended_at) & before
