"""The list of a snapshot's files and folders, checked as it is made since a container names them."""

import stat
import time

import msgspec

from reachbox.errors import BadRequest
from reachbox.snapshots.errors import SnapshotOverQuota
from reachbox.snapshots.records import SnapshotEntry
from reachbox_guest import names

_FILE, _FOLDER = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755


class FileIndex:
    def __init__(self) -> None:
        self.files = self.size = 0
        self._entries: dict[str, SnapshotEntry] = {}
        self._written: set[str] = set()
        self._current: str | None = None
        self._now = time.time_ns()

    def extend(self, path: str, size: int) -> None:
        """The next bytes of the blob are this file's."""
        entry = self._entry(path, _FILE)
        if path != self._current:
            if path in self._written:
                raise BadRequest(f"the snapshot cannot hold {path!r:.200} twice")
            self._written.add(path)
            self._current, entry = path, entry._replace(offset=self.size)
        self._entries[path] = entry._replace(size=entry.size + size)
        self.size += size

    def set_attributes(self, path: str, mode: int, mtime_ns: int) -> None:
        if stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFDIR):
            raise BadRequest(f"the snapshot cannot hold {path!r:.200}: it is neither a file nor a folder")
        mode = stat.S_IFMT(mode) | mode & 0o777
        self._entries[path] = self._entry(path, mode)._replace(mode=mode, mtime_ns=mtime_ns)

    def encode(self) -> bytes:
        return msgspec.json.encode(sorted(self._entries.values())) if self._entries else b""

    def _entry(self, path: str, mode: int) -> SnapshotEntry:
        """Adds it if it is new, with the folders above it."""
        if not (entry := self._entries.get(path)):
            if reason := names.problem(path):
                raise BadRequest(f"the snapshot cannot hold {path!r:.200}: {reason}")
            if folder := path.rpartition("/")[0]:
                self._entry(folder, _FOLDER)
            entry = self._entries[path] = SnapshotEntry(path, mode, self._now)
            self.files += not entry.is_folder
            if self.files > names.MAX_FILES or len(self._entries) - self.files > names.MAX_FOLDERS:
                raise SnapshotOverQuota(
                    f"a snapshot holds at most {names.MAX_FILES:,} files and {names.MAX_FOLDERS:,} folders"
                )
        if entry.is_folder != stat.S_ISDIR(mode):
            raise BadRequest(f"the snapshot cannot hold {path!r:.200} both as a file and as a folder")
        return entry


def decode(data: bytes) -> dict[str, SnapshotEntry]:
    return {entry.path: entry for entry in msgspec.json.decode(data or b"[]", type=list[SnapshotEntry])}
