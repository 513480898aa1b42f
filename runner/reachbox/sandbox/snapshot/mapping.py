"""Puts large states where a mounter can open them read-only for containers, which then share their pages.

A state that is a file on the mounter's own disk is linked there while it is needed. Any other is copied into a cache.
"""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from reachbox.concurrency.tasks import Background, Periodic, to_the_end
from reachbox.sandbox.backends.mounter_client import MounterClient, MounterError
from reachbox.sandbox.snapshot.origin import Origin
from reachbox.sandbox.snapshot.storage import SnapshotStorage, stamp_of

logger = logging.getLogger("reachbox.sandbox")

IDLE_S = 600  # after which an unused copy goes
QUOTAS = 4  # that the copies may take together, if half of the free disk is as much


@dataclass(eq=False)
class _Copy:
    name: str
    size: int
    filling: asyncio.Task[None]
    users: int = 0
    used_at: float = 0


class MappedStates:
    """Those of one mounter."""

    def __init__(self, mounter: MounterClient, storage: SnapshotStorage, quota: int, local: bool) -> None:
        """``local``: the mounter is on this machine."""
        if mounter.problem:
            logger.warning("snapshots are copied into each container, not mapped: %s", mounter.problem)
        self.mounter, self._storage, self._local = mounter, storage, local
        self.room = min(QUOTAS * quota, mounter.free // 2)
        self._copies: dict[str, _Copy] = {}  # by the snapshot's id; the one last used comes last
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._background = Background()
        self._chores = Periodic(lambda error: logger.warning("copies of snapshots were not removed: %s", error))
        self._chores.every(IDLE_S / 10, self.sweep)

    @contextlib.asynccontextmanager
    async def lease(self, origin: Origin) -> AsyncIterator[str | None]:
        """The name under which the mounter holds the state, if it can. An open descriptor needs no lease."""
        if self.mounter.problem:
            yield None
            return
        async with self._linked(origin) as name, contextlib.nullcontext(name) if name else self._copied(origin) as name:
            yield name

    def forget(self, snapshot_id: str) -> None:
        """Its copy goes, unless a run is about to open it."""
        if (copy := self._copies.get(snapshot_id)) and not copy.users:
            del self._copies[snapshot_id]
            self._background.start(self._remove(copy))

    async def sweep(self) -> None:
        for snapshot_id, copy in [*self._copies.items()]:
            if time.monotonic() - copy.used_at >= IDLE_S:
                self.forget(snapshot_id)
        await self._background.finish()

    async def aclose(self) -> None:
        await self._chores.aclose()
        await self.mounter.close()
        self._background.cancel()
        await self._background.finish()

    @contextlib.asynccontextmanager
    async def _linked(self, origin: Origin) -> AsyncIterator[str | None]:
        if not (self._local and origin.file):
            yield None
            return
        link = Path(self.mounter.folder, _new_name())
        try:
            stamp = await to_the_end(asyncio.to_thread(_link, origin.file, link), then_cancel=True)
            if stamp and stamp != self._storage.checked.get(origin.id):
                await self._check(origin, stamp)
            yield link.name if stamp else None
        finally:
            self._background.start(asyncio.to_thread(_unlink, link))

    async def _check(self, origin: Origin, stamp: object) -> None:
        """Reading it through compares every block with its checksum. Runs that start together share that."""

        async def read() -> None:
            try:
                async with origin.open() as reader:
                    async for _ in reader.state():
                        pass
                self._storage.note_checked(origin.id, stamp)
            finally:
                del self._checks[origin.id]

        if origin.id not in self._checks:
            self._checks[origin.id] = _unheard(self._background.start(read()))
        await asyncio.shield(self._checks[origin.id])

    @contextlib.asynccontextmanager
    async def _copied(self, origin: Origin) -> AsyncIterator[str | None]:
        if not (copy := self._copies.pop(origin.id, None) or self._new_copy(origin)):
            yield None
            return
        self._copies[origin.id] = copy
        copy.users += 1
        try:
            name: str | None = copy.name
            try:
                await asyncio.shield(copy.filling)
            except MounterError:  # as on a full disk
                name = None
            yield name
        finally:
            copy.users, copy.used_at = copy.users - 1, time.monotonic()
            if not copy.filling.done() or copy.filling.cancelled() or copy.filling.exception():
                self.forget(origin.id)

    def _new_copy(self, origin: Origin) -> _Copy | None:
        if origin.state_size + sum(copy.size for copy in self._copies.values() if copy.users) > self.room:
            return None
        for snapshot_id in [*self._copies]:
            if origin.state_size + sum(copy.size for copy in self._copies.values()) > self.room:
                self.forget(snapshot_id)
        name = _new_name()
        return _Copy(name, origin.state_size, _unheard(self._background.start(self._fill(origin, name))))

    async def _fill(self, origin: Origin, name: str) -> None:
        start = 0
        async with origin.open() as reader:
            async for piece in reader.state():
                writing = self.mounter.write([("write", f"/{name}", start, start + len(piece))], piece)
                await to_the_end(writing, then_cancel=True)
                start += len(piece)

    async def _remove(self, copy: _Copy) -> None:
        copy.filling.cancel()
        await asyncio.wait([copy.filling])
        with contextlib.suppress(MounterError):
            await self.mounter.write([("remove", f"/{copy.name}")])


def _new_name() -> str:
    """A container gets any state whose name it knows."""
    return os.urandom(16).hex()


def _link(file: Path, link: Path) -> object:
    """Returns the file's stamp, or None if it is on another disk, or is missing."""
    try:
        os.link(file, link)
    except OSError:
        return None
    return stamp_of(link)


def _unlink(link: Path) -> None:
    with contextlib.suppress(OSError):
        link.unlink()


def _unheard(task: asyncio.Task[None]) -> asyncio.Task[None]:
    """All who waited for it may have left by the time that it fails."""
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task
