"""Where snapshots are kept: a row in the database over two blobs, one of opaque state and one of files."""

from reachbox.snapshots.errors import SnapshotDamaged, SnapshotNotFound, SnapshotOverQuota
from reachbox.snapshots.reader import SnapshotReader
from reachbox.snapshots.records import SessionName, SnapshotEntry, SnapshotInfo
from reachbox.snapshots.storage import Snapshots
from reachbox.snapshots.writer import SnapshotWriter

__all__ = [
    "SessionName",
    "SnapshotDamaged",
    "SnapshotEntry",
    "SnapshotInfo",
    "SnapshotNotFound",
    "SnapshotOverQuota",
    "SnapshotReader",
    "SnapshotWriter",
    "Snapshots",
]
