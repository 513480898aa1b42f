"""Writes one snapshot in pieces. Nobody sees it until it is committed, and no byte is written before there is room."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from sqlalchemy import Connection

from reachbox.concurrency.tasks import Periodic, to_the_end
from reachbox.errors import BadRequest, Unavailable
from reachbox.snapshots import rows
from reachbox.snapshots.access import StorageAccess
from reachbox.snapshots.errors import SnapshotOverQuota
from reachbox.snapshots.index import FileIndex
from reachbox.snapshots.parts import BATCH, PartWriter
from reachbox.snapshots.records import SessionName, SnapshotInfo, blobs_of
from reachbox.units import MIB, format_size

MAX_DESCRIPTION = MIB  # ``skipped`` and ``details`` as JSON
_AHEAD = 128 * MIB  # the most room that is reserved before it is needed, since each reservation is a transaction

Bytes = bytes | bytearray | memoryview
Step = Callable[[Connection, SnapshotInfo], None]


class SnapshotWriter(AbstractAsyncContextManager["SnapshotWriter"]):
    """For one task. Leaving the block without a commit removes all that was written."""

    def __init__(self, access: StorageAccess, owner: str, name: SessionName | None, quota: int, keep_s: float) -> None:
        self.id = os.urandom(16).hex()
        self._access, self._owner, self._name, self._quota, self._keep_s = access, owner, name, quota, keep_s
        self._state, self._files = self._parts = [PartWriter(access, blob, quota) for blob in blobs_of(self.id)]
        self._index = FileIndex()
        self._room = 0
        self._renewals: Periodic | None = None  # once it may have a draft
        self._ended = False
        self._kept = False  # it is committed, or may be

    async def write_state(self, data: Bytes) -> None:
        with self._step():
            await self._add(self._state, data)

    async def write_file(self, path: str, data: Bytes = b"") -> None:
        """Calls in a row with the same path add to one file."""
        with self._step():
            self._index.extend(path, memoryview(data).nbytes)
            await self._add(self._files, data)

    def set_attributes(self, path: str, mode: int, mtime_ns: int) -> None:
        """Before or after a file's contents. ``mode`` is as in ``st_mode``, so this is also how a folder is added."""
        with self._step():
            self._index.set_attributes(path, mode, mtime_ns)

    async def commit(
        self, skipped: Mapping[str, str], details: Mapping[str, Any], also: Step | None = None
    ) -> SnapshotInfo:
        """``also`` is a step of the same transaction, which fails if it raises. It is too late to cancel that."""
        with self._step():
            self._ended = True
        description = {"skipped": dict(skipped), "details": dict(details)}
        if (described := len(json.dumps(description))) > MAX_DESCRIPTION:
            raise SnapshotOverQuota(f"the list of what the snapshot skipped is over {format_size(MAX_DESCRIPTION)}")
        self._files.add(index := self._index.encode())
        await self._reserve(size := self._state.size + self._files.size + described, 0)
        for part in self._parts:
            await part.flush(last=True)
        for part in self._parts:
            await part.written()
        values = description | {
            "size": size,
            "state_size": self._state.size,
            "files": self._index.files,
            "files_size": self._index.size,
            "index_size": len(index),
            "state_checksums": self._state.checksums,
            "files_checksums": self._files.checksums,
        }
        return await to_the_end(self._publish(values, also), then_cancel=False)

    async def __aexit__(self, *_: object) -> None:
        self._ended = True
        await to_the_end(self._close(), then_cancel=True)

    async def _add(self, part: PartWriter, data: Bytes) -> None:
        part.add(data)
        if part.waiting >= BATCH:
            await self._reserve(size := self._state.size + self._files.size, min(size, _AHEAD))
            await part.flush()

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        """After one that fails, no commit can pass the rest off as whole."""
        if self._ended:
            raise BadRequest("this snapshot has been committed or given up")
        try:
            yield
        except BaseException:
            self._ended = True
            raise

    async def _reserve(self, size: int, spare: int) -> None:
        if size > self._room:
            new = not self._renewals
            self._renewals = self._renewals or self._access.renewing(lambda db: rows.renew(db, self.id))
            draft = partial(rows.reserve, owner=self._owner, draft=self.id, name=self._name, quota=self._quota)
            self._room = await self._access.write(partial(draft, size=size, spare=spare, new=new))

    async def _publish(self, values: dict[str, Any], also: Step | None) -> SnapshotInfo:
        def complete(db: Connection) -> tuple[SnapshotInfo, list[str]]:
            info, unused = rows.complete(db, self._owner, self.id, self._name, self._keep_s, values)
            if also:
                also(db, info)
            self._kept = True
            return info, unused

        def outcome(db: Connection) -> SnapshotInfo | None:
            rows.take_turn(db, self._owner)  # it may still be under way
            return rows.find(db, rows.with_id(self._owner, self.id))

        try:
            info, unused = await self._access.write(complete)
        except Unavailable:
            if self._kept and (made := await self._access.read(outcome)):  # only the answer was lost
                return made
            self._kept = False
            raise
        await self._access.delete(unused)
        return info

    async def _close(self) -> None:
        if not self._renewals:
            return
        await self._renewals.aclose()
        if not self._kept:
            for part in self._parts:
                await part.abandon()
            await self._access.delete(blobs_of(self.id))
            with contextlib.suppress(Unavailable):  # then the draft expires
                await self._access.write(partial(rows.discard, draft=self.id))
