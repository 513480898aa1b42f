"""Reads one snapshot in pieces, whatever becomes of it meanwhile."""

from collections.abc import AsyncIterator
from functools import partial

from reachbox.snapshots import index
from reachbox.snapshots.access import StorageAccess
from reachbox.snapshots.errors import SnapshotDamaged, SnapshotNotFound
from reachbox.snapshots.parts import PartReader
from reachbox.snapshots.records import BLOCK, SnapshotEntry, SnapshotInfo, StoredPart

_KNOWN_INDEXES = 4  # so that reading a snapshot's files one by one does not read its index each time

Indexes = dict[str, dict[str, SnapshotEntry]]  # by the snapshot's id


class SnapshotReader:
    """Reading raises SnapshotDamaged or Unavailable. Damage to the state leaves the files readable."""

    def __init__(
        self, access: StorageAccess, indexes: Indexes, info: SnapshotInfo, state: StoredPart, files: StoredPart
    ) -> None:
        self.info, self._indexes = info, indexes
        self._state = PartReader(access, state, partial(self._damaged, "state"))
        self._files = PartReader(access, files, partial(self._damaged, "archive of files"))

    def state(self) -> AsyncIterator[bytes]:
        return self._state.pieces(0, self._state.size)

    async def entries(self) -> list[SnapshotEntry]:
        """Folders, each before what it holds, and then files, in the order in which they are quickest to read."""
        return sorted((await self._index()).values(), key=lambda entry: (not entry.is_folder, entry.offset))

    async def file(self, path: str) -> SnapshotEntry:
        if not (entry := (await self._index()).get(path)) or entry.is_folder:
            raise SnapshotNotFound(f"the snapshot {self.info.id} has no file {path!r:.200}")
        return entry

    def read(self, file: SnapshotEntry, start: int = 0, end: int | None = None) -> AsyncIterator[bytes]:
        end = file.size if end is None else min(end, file.size)
        return self._files.pieces(file.offset + start, file.offset + end)

    async def read_if_small(self) -> bool:
        """Whether all of it is now in memory."""
        if max(self._state.size, self._files.size) > BLOCK:
            return False
        try:
            for part in self._state, self._files:
                async for _ in part.pieces(0, part.size):
                    pass
        except SnapshotDamaged:  # or it has just been deleted
            return False
        return True

    async def _index(self) -> dict[str, SnapshotEntry]:
        if (entries := self._indexes.get(self.info.id)) is None:
            pieces = self._files.pieces(self.info.files_size, self._files.size)
            entries = self._indexes[self.info.id] = index.decode(b"".join([piece async for piece in pieces]))
            if len(self._indexes) > _KNOWN_INDEXES:
                del self._indexes[next(iter(self._indexes))]
        return entries

    def _damaged(self, part: str, fault: str) -> SnapshotDamaged:
        return SnapshotDamaged(f"the snapshot {self.info.id} is damaged: its {part} {fault}")
