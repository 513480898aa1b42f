"""Large values, kept as blobs until a given time, so that the database holds only their names."""

import asyncio
import contextlib
import json
import os
from collections.abc import Callable, Collection
from typing import Any

import msgspec
from sqlalchemy import select

from reachbox.store import leases
from reachbox.store.blobs import Blobs
from reachbox.store.database import Store, StoreError
from reachbox.store.sql import NOW
from reachbox.store.tables import blob_leases, loose_blobs
from reachbox.units import KIB

LARGE = 256 * KIB
FOREVER_S = 1e12


class LargeValues:
    def __init__(self, store: Store, blobs: Blobs) -> None:
        self._store, self._blobs = store, blobs

    async def put(self, value: Any, keep_s: float | None) -> str | None:
        """The name of the blob that holds it, or None if it is small enough for a row."""
        if len(data := msgspec.json.encode(value)) < LARGE:
            return None
        name = os.urandom(16).hex()
        listing = loose_blobs.insert().values(blob=name, due_at=NOW + (FOREVER_S if keep_s is None else keep_s))
        await self._store.execute(listing)  # first, so that a crash leaks nothing
        try:
            await asyncio.to_thread(self._blobs.put, {name: data})
        except OSError:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(self._blobs.delete, [name])
            return None  # the row holds it after all, which is better than losing it
        return name

    def get(self, name: str) -> Any:
        """Blocks."""
        try:
            return json.loads(self._blobs.get(name))
        except OSError as error:
            raise StoreError(f"cannot read the stored result {name}: {error}") from None

    async def collect(self, on_deleted: Callable[[Collection[str]], None] = lambda _: None) -> None:
        """Deletes every loose blob whose time has come, and that nobody is downloading."""
        if await self._store.read(leases.any_expired):
            await self._store.write(leases.end_expired)
        unused = loose_blobs.c.due_at <= NOW, loose_blobs.c.blob.not_in(select(blob_leases.c.blob))
        query = select(loose_blobs).where(*unused).limit(1000)
        while rows := await self._store.read(lambda db: db.execute(query).all()):
            due = [row.blob for row in rows]
            if unfinished := [row.blob for row in rows if row.due_at]:  # one that a manifest has named is due at 0
                await asyncio.to_thread(self._blobs.abort_writes, unfinished)
            await asyncio.to_thread(self._blobs.delete, due)
            on_deleted(due)
            await self._store.execute(loose_blobs.delete().where(loose_blobs.c.blob.in_(due)))
