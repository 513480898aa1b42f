"""Why a snapshot was not saved or read. A disk, bucket or database that fails raises ``Unavailable``."""

from reachbox.errors import BadRequest


class SnapshotNotFound(BadRequest):
    """The subject has no such snapshot, or the snapshot no such file. Another subject's is not told apart."""

    @classmethod
    def of(cls, snapshot_id: object) -> "SnapshotNotFound":
        return cls(f"you have no snapshot {snapshot_id!r:.80}; it may have expired or been deleted")


class SnapshotOverQuota(BadRequest):
    """The subject's snapshots would hold too much. Nothing was saved."""


class SnapshotDamaged(BadRequest):
    """What is stored is not what was written. Trying again will not help."""
