"""``Snapshots``: each subject's snapshots, shared by every process that has the same database and blobs."""

import contextlib
import os
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from sqlalchemy import ColumnElement

from reachbox.clock import SYSTEM, Clock
from reachbox.concurrency.tasks import Periodic, to_the_end
from reachbox.config.settings import Settings
from reachbox.errors import Unavailable
from reachbox.snapshots import rows
from reachbox.snapshots.access import StorageAccess, logger
from reachbox.snapshots.errors import SnapshotNotFound
from reachbox.snapshots.reader import Indexes, SnapshotReader
from reachbox.snapshots.records import SessionName, SnapshotInfo, blobs_of
from reachbox.snapshots.writer import SnapshotWriter
from reachbox.store import Store, StoreError
from reachbox.store.blobs import Blobs, blobs_for
from reachbox.store.large_values import LargeValues

COLLECT_S = 60


class Snapshots:
    """Another subject's snapshot, or one that has expired, is not found."""

    def __init__(self, store: Store, blobs: Blobs, settings: Settings) -> None:
        self.quota, self._keep_s = int(settings.sandbox.snapshot_quota), settings.sandbox.snapshot_expiry
        self._access, self._folder = StorageAccess(store, blobs), settings.blob_folder
        self._indexes: Indexes = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def opened(cls, settings: Settings, clock: Clock = SYSTEM) -> AsyncIterator["Snapshots"]:
        """For a program that has no ``Reach``, which would open the database and collect what has expired."""
        blobs = blobs_for(settings)
        async with contextlib.AsyncExitStack() as stack:
            try:
                store = await stack.enter_async_context(Store(settings.database_url, clock))
            except StoreError as error:
                raise Unavailable(str(error)) from None
            snapshots = stack.enter_context(contextlib.closing(cls(store, blobs, settings)))
            chores = Periodic(lambda error: logger.warning("old snapshots were not removed: %s", error))
            # For what was deleted while it was read. An interpreter that is exiting leaves that to the next.
            stack.push_async_callback(Periodic(lambda _: None).attempt, snapshots.collect)
            stack.push_async_callback(chores.aclose)
            await chores.attempt(snapshots.collect)
            chores.every(COLLECT_S, snapshots.collect)
            yield snapshots

    def close(self) -> None:
        self._access.close()

    def writer(
        self, subject: str | None, name: SessionName | None = None, keep_s: float | None = None
    ) -> SnapshotWriter:
        """With a ``name``, its commit replaces the subject's snapshot of that name."""
        keep_s = self._keep_s if keep_s is None else keep_s
        return SnapshotWriter(self._access, rows.owner_of(subject), name, self.quota, keep_s)

    @contextlib.asynccontextmanager
    async def open(self, subject: str | None, snapshot_id: str) -> AsyncIterator[SnapshotReader]:
        """A small snapshot is read at once. A large one is held by a lease, so either can be deleted meanwhile."""
        owner, access = rows.owner_of(subject), self._access
        if not (found := await access.read(partial(rows.parts, which=rows.with_id(owner, snapshot_id)))):
            raise SnapshotNotFound.of(snapshot_id)
        reader = SnapshotReader(access, self._indexes, *found)
        async with contextlib.nullcontext() if await reader.read_if_small() else self._leased(owner, reader.info):
            yield reader

    def state_file(self, info: SnapshotInfo) -> Path | None:
        """The file of the state's bytes, unchecked, if blobs are in a folder. It goes when the snapshot does."""
        return self._folder / blobs_of(info.id)[0] if self._folder and info.state_size else None

    async def get(self, subject: str | None, snapshot_id: str) -> SnapshotInfo:
        if info := await self._access.read(partial(rows.find, which=rows.with_id(rows.owner_of(subject), snapshot_id))):
            return info
        raise SnapshotNotFound.of(snapshot_id)

    async def unnamed(self, subject: str | None, snapshot_id: str) -> SnapshotInfo:
        """For an id from a remote caller. A sleeping session's snapshot is private to its workspace."""
        if (info := await self.get(subject, snapshot_id)).name:
            raise SnapshotNotFound.of(snapshot_id)
        return info

    async def named(self, subject: str | None, name: SessionName) -> SnapshotInfo | None:
        return await self._access.read(partial(rows.find, which=rows.with_name(rows.owner_of(subject), name)))

    async def listed(
        self,
        subject: str | None,
        *,
        named: bool | None = None,
        brief: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[SnapshotInfo]:
        """The newest first. ``named`` keeps to those that have a name, or to those that have none.

        ``brief`` leaves ``skipped`` and ``details`` empty, since they may be long.
        """
        return await self._access.read(lambda db: rows.listed(db, rows.owner_of(subject), named, brief, limit, after))

    async def used(self, subject: str | None) -> int:
        """The bytes that count against the subject's quota."""
        return (await self._access.read(lambda db: rows.usage(db, rows.owner_of(subject))))[1]

    async def delete(self, subject: str | None, snapshot_id: str) -> bool:
        """False if there was none. Of several processes that delete one at once, only one gets True."""
        owner = rows.owner_of(subject)
        try:
            return bool(await self._delete(owner, rows.with_id(owner, snapshot_id)))
        except SnapshotNotFound:
            return False

    async def delete_named(self, subject: str | None, workspace: str, session: str | None = None) -> int:
        """Deletes the snapshot of one session, or those of all in a workspace, and returns their number."""
        owner = rows.owner_of(subject)
        if session is None:
            return await self._delete(owner, rows.in_workspace(owner, workspace))
        return await self._delete(owner, rows.with_name(owner, SessionName(workspace, session)))

    async def sweep(self) -> None:
        """Hands the collector what has expired, and what a killed writer left."""
        store = self._access.store
        while await store.read(rows.any_expired):
            await store.write(rows.drop_expired)

    async def collect(self) -> None:
        await self.sweep()
        await LargeValues(self._access.store, self._access.blobs).collect()

    async def _delete(self, owner: str, which: ColumnElement[bool]) -> int:
        count, unused = await self._access.write(partial(rows.delete, owner=owner, which=which))
        await self._access.delete(unused)
        return count

    @contextlib.asynccontextmanager
    async def _leased(self, owner: str, info: SnapshotInfo) -> AsyncIterator[None]:
        async def end() -> None:
            await renewals.aclose()
            with contextlib.suppress(Unavailable):  # then it expires
                await self._access.write(partial(rows.end_reading, lease=lease))

        lease = os.urandom(16).hex()
        renewals = self._access.renewing(partial(rows.keep_reading, lease=lease))
        try:
            await self._access.write(partial(rows.begin_reading, owner=owner, lease=lease, info=info, quota=self.quota))
            yield
        finally:
            await to_the_end(end(), then_cancel=True)
