"""A lease keeps the collector from a blob that is being uploaded or downloaded.

Its holder renews it, so that of a killed process expires. It counts until its row is deleted, whatever the time.
"""

from sqlalchemy import ColumnElement, Connection, select

from reachbox.store.sql import NOW
from reachbox.store.tables import blob_leases, loose_blobs

LEASE_S = 60

_EXPIRED = blob_leases.c.ends_at < NOW
_ONE_EXPIRED = select(blob_leases.c.id).where(_EXPIRED).limit(1)


def renew(db: Connection, lease: str, **values: object) -> bool:
    """False if it has been ended."""
    return bool(db.execute(blob_leases.update().filter_by(id=lease).values(ends_at=NOW + LEASE_S, **values)).rowcount)


def end(db: Connection, lease: str) -> None:
    _end(db, blob_leases.c.id == lease)


def any_expired(db: Connection) -> bool:
    return bool(db.execute(_ONE_EXPIRED).first())


def end_expired(db: Connection) -> None:
    _end(db, _EXPIRED)


def _end(db: Connection, which: ColumnElement[bool]) -> None:
    """An upload's blob that no commit has taken is then due, and none can take it."""
    if blobs := db.scalars(blob_leases.delete().where(which).returning(blob_leases.c.blob)).all():
        waiting = loose_blobs.c.blob.in_(blobs), loose_blobs.c.due_at > NOW
        db.execute(loose_blobs.update().where(*waiting).values(due_at=NOW))
