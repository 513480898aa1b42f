"""A runner's way to stored snapshots. The database is imported and opened only when one is first used."""

import asyncio
import contextlib
import importlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from reachbox.config.settings import Settings
from reachbox.errors import ReachboxError
from reachbox.units import MIB

if TYPE_CHECKING:
    from reachbox.snapshots import SnapshotInfo, Snapshots

COPIED_UP_TO = MIB  # a larger state is mapped, where the backend can
OF_FORKS = "of_forks"  # among the details of a snapshot that only forks use
_MAX_CHECKED = 4096


class SnapshotStorage:
    def __init__(self, settings: Settings, given: "Snapshots | None") -> None:
        self._settings, self._snapshots = settings, given
        self._opening = asyncio.Lock()
        self._opened = contextlib.AsyncExitStack()
        self._closed = False
        self.checked: dict[str, object] = {}  # id -> the stamp that its state's file had when it was known to be whole
        self.on_deleted: Callable[[str], None] = lambda _: None

    async def open(self) -> "Snapshots":
        async with self._opening:
            if self._closed:
                raise ReachboxError("this runner is closed; make a new one")
            if not self._snapshots:
                await asyncio.to_thread(importlib.import_module, "reachbox.snapshots")
                from reachbox.snapshots import Snapshots

                self._snapshots = await self._opened.enter_async_context(Snapshots.opened(self._settings))
        return self._snapshots

    async def written(self, info: "SnapshotInfo") -> None:
        """This process has just stored it, and need not read it back to know that it is whole."""
        if info.state_size > COPIED_UP_TO and (file := (await self.open()).state_file(info)):
            self.note_checked(info.id, stamp_of(file))

    def note_checked(self, snapshot_id: str, stamp: object) -> None:
        self.checked[snapshot_id] = stamp
        if len(self.checked) > _MAX_CHECKED:
            del self.checked[next(iter(self.checked))]

    async def delete(self, subject: str, snapshot_id: str) -> None:
        await (await self.open()).delete(subject, snapshot_id)
        self.on_deleted(snapshot_id)

    async def discard(self, subject: str, snapshot_id: str) -> None:
        """Deletes one that no caller holds. If that fails, it expires."""
        if threading.main_thread().is_alive():  # an interpreter that is exiting gives the database no threads
            with contextlib.suppress(ReachboxError):
                await self.delete(subject, snapshot_id)

    async def close(self) -> None:
        async with self._opening:
            self._closed = True
            await self._opened.aclose()


def stamp_of(file: Path) -> object:
    """What changes when the file does. None if it is missing."""
    try:
        info = file.stat()
    except OSError:
        return None
    return info.st_ino, info.st_size, info.st_mtime_ns
