"""Snapshots in the database. Each function is a step of a transaction.

A row is made before its blobs, as a draft that reserves room and expires unless its writer renews it. Whatever deletes
a row lists its blobs as loose. So a crash at any point leaks nothing.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, literal, select

from reachbox.errors import Unavailable
from reachbox.snapshots.errors import SnapshotNotFound, SnapshotOverQuota
from reachbox.snapshots.records import SessionName, SnapshotInfo, StoredPart, blobs_of
from reachbox.store import NOW, leases, listing, locks
from reachbox.store.sql import Json
from reachbox.store.tables import blob_leases, loose_blobs, snapshots
from reachbox.units import format_size

MAX_SNAPSHOTS = 10_000  # of one subject
_CHUNK = 500
_READERS = ""  # the subject of their leases, which are no downloads from a workspace

_ROW = snapshots.c
_CURRENT = _ROW.expires_at > NOW
_BRIEF = _ROW["id", "workspace", "session", "size", "state_size", "files", "files_size", "created_at", "expires_at"]
_INFOS = select(*_BRIEF, _ROW.skipped, _ROW.details).where(_ROW.complete, _CURRENT)
_BRIEFS = _INFOS.with_only_columns(*_BRIEF, literal({}, Json).label("skipped"), literal({}, Json).label("details"))
_EXPIRED = select(_ROW.id).where(~_CURRENT).limit(_CHUNK)


def owner_of(subject: str | None) -> str:
    """A runner's subject may be any text, which not every database can hold or index."""
    if subject and len(subject) <= 255 and subject.isprintable():
        return subject
    return "\n" + _digest(ascii(subject))


def with_id(owner: str, snapshot_id: str) -> ColumnElement[bool]:
    if not (isinstance(snapshot_id, str) and re.fullmatch("[0-9a-f]{32}", snapshot_id)):
        raise SnapshotNotFound.of(snapshot_id)
    return (_ROW.subject == owner) & (_ROW.id == snapshot_id)


def in_workspace(owner: str, workspace: str) -> ColumnElement[bool]:
    return (_ROW.subject == owner) & (_ROW.workspace == workspace)


def with_name(owner: str, name: SessionName) -> ColumnElement[bool]:
    return in_workspace(owner, name.workspace) & (_ROW.session == name.session)


def find(db: Connection, which: ColumnElement[bool]) -> SnapshotInfo | None:
    row = db.execute(_INFOS.where(which)).first()
    return _info(row) if row else None


def parts(db: Connection, which: ColumnElement[bool]) -> tuple[SnapshotInfo, StoredPart, StoredPart] | None:
    query = _INFOS.add_columns(*_ROW["index_size", "state_checksums", "files_checksums"]).where(which)
    if not (row := db.execute(query).first()):
        return None
    state, files = blobs_of(row.id)
    return (
        _info(row),
        StoredPart(state, row.state_size, row.state_checksums),
        StoredPart(files, row.files_size + row.index_size, row.files_checksums),
    )


def listed(
    db: Connection, owner: str, named: bool | None, brief: bool, limit: int | None, after: str | None
) -> list[SnapshotInfo]:
    query = (_BRIEFS if brief else _INFOS).where(_ROW.subject == owner)
    if named is not None:
        query = query.where(_ROW.session.is_not(None) if named else _ROW.session.is_(None))
    if after and not db.scalar(select(_ROW.id).where(with_id(owner, after))):
        raise SnapshotNotFound.of(after)
    return [_info(row) for row in listing.page(db, query, _ROW.id, limit, after, newest_first=True)]


def usage(db: Connection, owner: str, *only: ColumnElement[bool]) -> tuple[int, int]:
    """The number and size of its snapshots, drafts too."""
    query = select(func.count(), func.sum(_ROW.size)).where(_ROW.subject == owner, _CURRENT, *only)
    count, size = db.execute(query).one()
    return count, int(size or 0)


def reserve(
    db: Connection, owner: str, draft: str, name: SessionName | None, size: int, spare: int, quota: int, new: bool
) -> int:
    """Gives a draft room for ``size``, and what there is of ``spare``. It may count on that of the one it replaces."""
    take_turn(db, owner)
    count, taken = usage(db, owner, _ROW.id != draft)
    replaced, freed = usage(db, owner, with_name(owner, name)) if name else (0, 0)
    advice = "delete snapshots or end sleeping sessions"
    if count - replaced >= MAX_SNAPSHOTS:
        raise SnapshotOverQuota(f"the user already has {MAX_SNAPSHOTS:,} snapshots, which is the most; {advice}")
    if size > (room := max(quota - taken + freed, 0)):
        raise SnapshotOverQuota(
            f"the snapshot has at least {size:,} bytes, but there is room for {room:,} in the user's quota of "
            f"{format_size(quota)}; delete large variables, {advice}, or raise sandbox.snapshot_quota"
        )
    granted = min(size + spare, room)
    if new:
        times = {"created_at": NOW, "expires_at": NOW + leases.LEASE_S}
        db.execute(snapshots.insert().values(id=draft, subject=owner, complete=False, size=granted, **times))
    else:
        renew(db, draft, size=granted)
    return granted


def renew(db: Connection, draft: str, /, **values: Any) -> None:
    """A draft that has expired stays so, since its room may have been given to another."""
    update = snapshots.update().where(_ROW.id == draft, ~_ROW.complete, _CURRENT)
    if not db.execute(update.values({"expires_at": NOW + leases.LEASE_S, **values})).rowcount:
        raise Unavailable("the snapshot was given up while the database could not be reached; take it again")


def complete(
    db: Connection, owner: str, draft: str, name: SessionName | None, keep_s: float, values: dict[str, Any]
) -> tuple[SnapshotInfo, list[str]]:
    """Also returns what ``drop`` does, for the snapshot that it replaces."""
    take_turn(db, owner)
    unused = drop(db, with_name(owner, name))[1] if name else []
    times = {"created_at": NOW, "expires_at": NOW + keep_s}
    renew(db, draft, complete=True, **times, **values, **(name._asdict() if name else {}))
    return _info(db.execute(select(*_INFOS.selected_columns).where(_ROW.id == draft)).one()), unused


def delete(db: Connection, owner: str, which: ColumnElement[bool]) -> tuple[int, list[str]]:
    take_turn(db, owner)
    return drop(db, which & _ROW.complete & _CURRENT)


def discard(db: Connection, draft: str) -> None:
    drop(db, (_ROW.id == draft) & ~_ROW.complete)


def any_expired(db: Connection) -> bool:
    return bool(db.execute(_EXPIRED.limit(1)).first())


def drop_expired(db: Connection) -> None:
    drop(db, _ROW.id.in_(_EXPIRED) & ~_CURRENT)


def drop(db: Connection, which: ColumnElement[bool]) -> tuple[int, list[str]]:
    """The number of rows, and those of their blobs that nobody is reading."""
    gone: Sequence[Any] = db.execute(snapshots.delete().where(which).returning(_ROW.id, _ROW.complete)).all()
    # The collector looks for the parts of an unfinished upload unless a blob is due at 0.
    loose = [{"blob": blob, "due_at": 0 if row.complete else 1} for row in gone for blob in blobs_of(row.id)]
    if not loose:
        return 0, []
    db.execute(loose_blobs.insert(), loose)
    read = set(db.scalars(select(blob_leases.c.blob).where(blob_leases.c.subject == _READERS)))
    return len(gone), [blob for row in gone for blob in blobs_of(row.id) if blob not in read]


def begin_reading(db: Connection, owner: str, lease: str, info: SnapshotInfo, quota: int) -> None:
    """Keeps the collector from its blobs. Slow readers must not keep any number of deleted snapshots on the disk."""
    take_turn(db, owner)
    if not find(db, with_id(owner, info.id)):
        raise SnapshotNotFound.of(info.id)
    held = blob_leases.c
    deleted = select(held.path, held.size).distinct().filter_by(subject=_READERS, workspace=owner)
    deleted = deleted.where(held.ends_at >= NOW, ~select(_ROW.id).where(_ROW.id == held.path).exists())
    if sum(row.size for row in db.execute(deleted)) > quota:
        raise Unavailable(
            f"the user is still reading over {format_size(quota)} of snapshots that have since been deleted; "
            "try again when that has ended"
        )
    shared = {"subject": _READERS, "workspace": owner, "path": info.id, "size": info.size, "uploading": False}
    each = [{"id": name, "blob": blob} for name, blob in zip(blobs_of(lease), blobs_of(info.id), strict=True)]
    db.execute(blob_leases.insert().values(**shared, ends_at=NOW + leases.LEASE_S), each)


def keep_reading(db: Connection, lease: str) -> None:
    for name in blobs_of(lease):
        leases.renew(db, name)


def end_reading(db: Connection, lease: str) -> None:
    for name in blobs_of(lease):
        leases.end(db, name)


def take_turn(db: Connection, owner: str) -> None:
    locks.take_turn(db, _digest(f"snapshots of {owner}"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _info(row: Any) -> SnapshotInfo:
    name = None if row.session is None else SessionName(row.workspace, row.session)
    sizes = row.size, row.state_size, row.files, row.files_size
    return SnapshotInfo(row.id, name, *sizes, row.skipped, row.details, row.created_at, row.expires_at)
