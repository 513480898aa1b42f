"""Rows that are written together, off the caller's path."""

import asyncio
from collections import deque
from typing import Any

from sqlalchemy import Table

from reachbox.store.database import Store, StoreError

MAX_WAITING = 100_000  # while the database is down; past it, the oldest go


class Batch:
    def __init__(self, store: Store, table: Table) -> None:
        self._store = store
        self._table = table
        self._rows: deque[dict[str, Any]] = deque(maxlen=MAX_WAITING)
        self._flushing = asyncio.Lock()

    def add(self, row: dict[str, Any]) -> None:
        self._rows.append(row)

    async def flush(self) -> None:
        """When this returns, every row added before it is stored. If it raises, they wait for the next try."""
        await asyncio.shield(self._flush())

    async def _flush(self) -> None:
        async with self._flushing:
            rows = list(self._rows)
            self._rows.clear()
            try:
                if rows:
                    await self._store.write(lambda db: db.execute(self._table.insert(), rows).close())
            except StoreError:
                self._rows = deque([*rows, *self._rows], MAX_WAITING)
                raise
