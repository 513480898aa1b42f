"""Large values, kept as blobs until a given time, so that the database holds only their names."""

import asyncio
import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec
from sqlalchemy import select

from reachbox.spool import Contents, Spool, part_of
from reachbox.spooled_json import Base64, SpooledDict, mapped, plain
from reachbox.store import leases
from reachbox.store.blobs import Blobs, put_joined
from reachbox.store.database import Store, StoreError
from reachbox.store.sql import NOW
from reachbox.store.tables import blob_leases, loose_blobs
from reachbox.units import KIB

LARGE = 256 * KIB
FOREVER_S = 1e12


class Lost(StoreError):
    """A value's blob is gone or damaged, so another try would not help."""


class LargeValues:
    def __init__(self, store: Store, blobs: Blobs) -> None:
        self._store, self._blobs = store, blobs

    async def put(self, value: Any, keep_s: float | None) -> str | None:
        """The name of the blob that holds it, or None if it is small enough for a row."""
        if len(data := msgspec.json.encode(value)) < LARGE:
            return None
        return name if await self._write(name := os.urandom(16).hex(), [data], keep_s) else None

    async def for_row(self, value: SpooledDict, keep_s: float | None, *, files_fit: bool = True) -> dict[str, Any]:
        """The value, or else where it is, under ``blob``. ``files_fit`` lets small files stay in the row.

        The blob has the JSON, in which each file is the blob's name and a size, and then the files' own bytes.
        """
        name, files = os.urandom(16).hex(), list[Contents]()

        def note(file: Base64) -> str:
            files.append(file.data)
            return f"{name}:{len(file.data)}"

        head = json.dumps(value, separators=(",", ":"), default=note).encode()  # which takes all that a row does
        size = len(head) + (in_files := sum(map(len, files)))
        if (size >= LARGE or (in_files and not files_fit)) and await self._write(name, [head, *files], keep_s):
            return {"blob": name, "head": len(head), "size": size}
        return plain(value) if files else {**value}

    async def from_row(self, stored: dict[str, Any]) -> dict[str, Any]:
        """What ``for_row`` was given. Its files are copied to a spool, so they outlast the blob. Raises Lost."""
        if "blob" not in stored:
            return stored
        name, spool, step = stored["blob"], Spool(), self._blobs.read_size
        if "head" not in stored:  # as ``put`` wrote it
            return {**await asyncio.to_thread(self.get, name)}
        with _reading(name):
            for at in range(0, size := stored["size"], step):
                spool.write(await asyncio.to_thread(self._blobs.read, name, at, min(at + step, size)))
        if len(whole := spool.take()) != size:
            raise Lost(f"the stored result {name} is cut short")
        end = stored["head"]

        def file_for(each: Any) -> Any:
            nonlocal end
            if not (isinstance(each, str) and each.startswith(name)):
                return each
            start, end = end, end + int(each.partition(":")[2])
            return Base64(part_of(whole, start, end))

        return SpooledDict(mapped(json.loads(whole[:end]), file_for))

    def get(self, name: str) -> Any:
        """Blocks."""
        with _reading(name):
            return msgspec.json.decode(self._blobs.get(name))

    async def discard(self, name: str) -> None:
        """Before its time."""
        await self._store.execute(loose_blobs.update().filter_by(blob=name).values(due_at=0))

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

    async def _write(self, name: str, parts: list[Contents], keep_s: float | None) -> bool:
        """After a failure the row holds the value after all, which is better than losing it."""
        listing = loose_blobs.insert().values(blob=name, due_at=NOW + (FOREVER_S if keep_s is None else keep_s))
        await self._store.execute(listing)  # first, so that a crash leaks nothing
        try:
            await asyncio.to_thread(put_joined, self._blobs, name, parts)
        except OSError:
            return False
        return True


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = Lost if isinstance(error, FileNotFoundError) else StoreError
        raise kind(f"cannot read the stored result {name}: {error}") from None
