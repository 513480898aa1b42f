"""What is known of a snapshot without reading its contents."""

import stat
from dataclasses import dataclass
from typing import Any, NamedTuple

from reachbox.units import MIB

BLOCK = MIB  # of a blob, each with a checksum of its own


class SessionName(NamedTuple):
    """A subject has at most one snapshot under each name."""

    workspace: str  # empty for the default one
    session: str


class SnapshotEntry(NamedTuple):
    """A file or a folder."""

    path: str
    mode: int  # as in ``st_mode``
    mtime_ns: int
    size: int = 0
    offset: int = 0  # in the blob of files

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


@dataclass(frozen=True)
class SnapshotInfo:
    id: str
    name: SessionName | None
    size: int  # all that it takes of the quota
    state_size: int
    files: int
    files_size: int
    skipped: dict[str, str]
    details: dict[str, Any]
    created_at: float
    expires_at: float


class StoredPart(NamedTuple):
    """One blob. An empty one is never written."""

    blob: str
    size: int
    checksums: bytes  # a CRC-32 for each block


def blobs_of(snapshot_id: str) -> tuple[str, str]:
    """The state's, and the files'. The second holds their contents end to end, and then their entries as JSON."""
    return f"{snapshot_id}.state", f"{snapshot_id}.files"
