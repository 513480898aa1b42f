"""Prunes history by age and by size. Nothing that still decides a call's fate is history."""

import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, LargeBinary, Text, func, literal, select, true, tuple_

from reachbox.settings import RetentionSettings
from reachbox.store import NOW, Repository, Store, reading, writing
from reachbox.store.observing import tool_periods
from reachbox.store.sql import Json
from reachbox.store.tables import alerts, aliases, audit, inbox, ledger

CHUNK = 1000  # rows to a transaction, so that a claim never waits long for the writer
_PER_COLUMN, _PER_INDEX = 8, 32  # bytes that a row takes beside its text

_SPENT = (ledger.c.state == "failed") | ((ledger.c.state == "succeeded") & (ledger.c.expires_at <= NOW))
_USED_BYTES = {
    "sqlite": "SELECT (page_count - freelist_count) * page_size"
    " FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
    "postgresql": "SELECT pg_database_size(current_database())",
}


@dataclass(frozen=True)
class _Prunable:
    at: Column[Any]
    only: ColumnElement[bool]
    by_size: bool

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
        self._tables: dict[str, _Prunable] = {}
        for table in (audit, alerts, tool_periods):
            self.register(table.c.at)
        # By age alone: an upstream may still remember a spent key, and a caller still ask about an ended item.
        self.register(ledger.c.created_at, _SPENT & (ledger.c.lease_until < NOW), by_size=False)
        self.register(inbox.c.created_at, inbox.c.state.in_(("done", "rejected", "lapsed")), by_size=False)
        self.register(aliases.c.expires_at, by_size=False)

    def register(self, at: Column[Any], only: ColumnElement[bool] | None = None, *, by_size: bool = True) -> None:
        """Prunes a further table. ``at`` is its indexed time; rows that do not meet ``only`` always stay."""
        self._tables[at.table.name] = _Prunable(at, true() if only is None else only, by_size)

    async def prune(self) -> None:
        await self._drop_until(list(self._tables.values()), time.time() - self._settings.days * 86400)
        sized = [each for each in self._tables.values() if each.by_size]
        excess = await self._excess(sized)
        while excess > 0 and (oldest := await self._oldest(sized, excess)):
            await self._drop_until(sized, oldest[-1][0])
            excess -= sum(weight for _, weight in oldest)

    async def _drop_until(self, tables: list[_Prunable], cutoff: float) -> None:
        for table in tables:
            while await self._drop(table, cutoff) == CHUNK:
                pass

    @writing
    def _drop(self, db: Connection, prunable: _Prunable, cutoff: float) -> int:
        table, due = prunable.at.table, (prunable.at <= cutoff) & prunable.only
        chunk = select(*table.primary_key).where(due).limit(CHUNK)
        # `due` is tested again, since on PostgreSQL a row may have been claimed anew meanwhile.
        return db.execute(table.delete().where(tuple_(*table.primary_key).in_(chunk), due)).rowcount

    @reading
    def _excess(self, db: Connection, tables: list[_Prunable]) -> int:
        size = int(self._settings.size)
        if db.exec_driver_sql(_USED_BYTES[db.dialect.name]).scalar_one() <= size:
            return 0  # the usual case, which should not pay for weighing every row
        return sum(db.scalar(select(func.sum(each.weight)).select_from(each.at.table)) or 0 for each in tables) - size

    @reading
    def _oldest(self, db: Connection, tables: list[_Prunable], excess: int) -> list[tuple[float, int]]:
        """The times and weights of the oldest rows of all: one chunk, or as many as weigh ``excess``."""
        queries = (select(each.at, each.weight).where(each.only).order_by(each.at).limit(CHUNK) for each in tables)
        rows = sorted((at, weight) for query in queries for at, weight in db.execute(query))[:CHUNK]
        for count, (_, weight) in enumerate(rows, 1):
            if (excess := excess - weight) <= 0:
                return rows[:count]
        return rows
