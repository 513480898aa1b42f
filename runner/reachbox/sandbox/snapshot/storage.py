"""A runner's way to stored snapshots. The database is imported and opened only when one is first used."""

import asyncio
import contextlib
import importlib
from typing import TYPE_CHECKING

from reachbox.config.settings import Settings
from reachbox.errors import ReachboxError

if TYPE_CHECKING:
    from reachbox.snapshots import SnapshotInfo, Snapshots


class SnapshotStorage:
    def __init__(self, settings: Settings, given: "Snapshots | None") -> None:
        self._settings, self._snapshots = settings, given
        self._opening = asyncio.Lock()
        self._opened = contextlib.AsyncExitStack()
        self._closed = False

    async def open(self) -> "Snapshots":
        async with self._opening:
            if self._closed:
                raise ReachboxError("this runner is closed; make a new one")
            if not self._snapshots:
                await asyncio.to_thread(importlib.import_module, "reachbox.snapshots")
                from reachbox.snapshots import Snapshots

                self._snapshots = await self._opened.enter_async_context(Snapshots.opened(self._settings))
        return self._snapshots

    def written(self, info: "SnapshotInfo") -> None:
        """This process has just stored it."""

    async def delete(self, subject: str, snapshot_id: str) -> None:
        await (await self.open()).delete(subject, snapshot_id)

    @staticmethod
    def is_not_found(error: Exception) -> bool:
        from reachbox.snapshots import SnapshotNotFound

        return isinstance(error, SnapshotNotFound)

    async def close(self) -> None:
        async with self._opening:
            self._closed = True
            await self._opened.aclose()
