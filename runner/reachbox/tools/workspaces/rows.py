"""Workspaces in the database. Each function is a step of a transaction, and whatever writes first takes its turn."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, literal, select, tuple_

from reachbox.calls.workspace import WorkspaceId
from reachbox.sandbox.result import Attributes
from reachbox.store import NOW, insert_new
from reachbox.store.tables import (
    loose_blobs,
    sessions,
    workspace_commits,
    workspace_entries,
    workspace_packages,
    workspace_totals,
    workspaces,
)
from reachbox.tools.workspaces import quota
from reachbox.tools.workspaces.manifest import File, Manifest
from reachbox.tools.workspaces.quota import Totals

UNUSED_S = 86400  # after which an empty workspace makes way for a new one
LARGE = 200  # files and folders, from which a workspace's commits are listed
_LISTED, _MOST_PATHS = 200, 500  # of a subject's commits, and in those that a process catches up with

_NAMED = (workspaces.c.subject == bindparam("who")) & (workspaces.c.name == bindparam("called"))
_VERSION = select(workspaces.c.version).where(_NAMED)
_ITS_OWN = (workspace_entries.c.subject == workspaces.c.subject) & (
    workspace_entries.c.workspace == workspaces.c.number
)
# One statement, so that it is of one moment.
_ENTRIES = select(*workspaces.c["number", "version"], *workspace_entries.c["path", "blob", "size", "mode", "mtime_ns"])
_MANIFEST = _ENTRIES.select_from(workspaces.outerjoin(workspace_entries, _ITS_OWN)).where(_NAMED)
_AT_PATHS = _ITS_OWN & workspace_entries.c.path.in_(bindparam("paths", expanding=True))
_PART = _ENTRIES.select_from(workspaces.outerjoin(workspace_entries, _AT_PATHS)).where(_NAMED)
_DROP_COMMITS = workspace_commits.delete().where(
    workspace_commits.c.subject == bindparam("who"), workspace_commits.c.version < bindparam("oldest")
)
_TOTALS = [workspace_totals.c[name] for name in Totals._fields]
_OF_SUBJECT = workspace_totals.c.subject == bindparam("who")
_TURN = workspace_totals.update().where(_OF_SUBJECT).values(commits=workspace_totals.c.commits + 1).returning(*_TOTALS)
_SET_TOTALS = workspace_totals.update().where(_OF_SUBJECT)
_SET_WORKSPACE = workspaces.update().where(_NAMED).values(changed_at=NOW)
_DROP_ENTRY = workspace_entries.delete().filter_by(
    **{name: bindparam(name) for name in ("subject", "workspace", "path")}
)


@dataclass(frozen=True)
class WorkspaceInfo:
    name: str | None  # None for the default one
    files: int
    used: int
    changed_at: float


def manifest(db: Connection, workspace: WorkspaceId, known: Manifest | None = None) -> Manifest:
    """``known`` itself, if that is still the newest."""
    if known is not None:
        if known.version == (db.scalar(_VERSION, _named(workspace)) or 0):
            return known
        if len(known.attributes) >= LARGE and (newer := _caught_up(db, workspace, known)) is not None:
            return newer
    found = _read_into(Manifest(), db.execute(_MANIFEST, _named(workspace)))
    found.edits.clear()
    return found


def listed(db: Connection, subject: str) -> list[WorkspaceInfo]:
    rows = db.execute(select(*workspaces.c["name", "files", "size", "changed_at"]).filter_by(subject=subject))
    return [WorkspaceInfo(name or None, *rest) for name, *rest in sorted(map(tuple, rows))]


def numbers(db: Connection, wanted: Collection[WorkspaceId]) -> dict[WorkspaceId, int]:
    among = tuple_(workspaces.c.subject, workspaces.c.name).in_(wanted)
    rows = db.execute(select(*workspaces.c["subject", "name", "number"]).where(among))
    return {WorkspaceId(subject, name): number for subject, name, number in rows}


def totals(db: Connection, subject: str) -> Totals:
    return Totals(*db.execute(select(*_TOTALS).where(_OF_SUBJECT), {"who": subject}).first() or ())


def take_turn(db: Connection, subject: str) -> Totals:
    """The row's lock makes one subject's commits take turns. Their count includes this one."""
    while not (row := db.execute(_TURN, {"who": subject}).first()):
        insert_new(db, workspace_totals, subject=subject, **Totals()._asdict())
    return Totals(*row)


def replace(db: Connection, workspace: WorkspaceId, before: Totals, old: Manifest, new: Manifest) -> Manifest:
    """Stores ``new``, an edit of ``old``, and makes the workspace if need be. Raises OverQuota past their limit."""
    new.number, new.version = old.number or before.commits, before.commits
    facts = {"version": new.version, "files": len(new), "entries": len(new.attributes), "size": new.size}
    if old.number:
        db.execute(_SET_WORKSPACE, _named(workspace) | facts)
    else:
        before = _counted_in(db, workspace.subject, before) if workspace.name else before
        db.execute(workspaces.insert().values(**workspace._asdict(), **facts, number=new.number, changed_at=NOW))
    db.execute(_SET_TOTALS, {"who": workspace.subject, **before.after(old, new)._asdict()})

    changed = [path for path in new.edits if old.entry(path) != new.entry(path)]
    own = {"subject": workspace.subject, "workspace": new.number}
    if stale := [own | {"path": path} for path in changed if path in old.attributes]:
        db.execute(_DROP_ENTRY, stale)
    before_blobs, after_blobs = ({each[path].blob for path in changed if path in each} for each in (old, new))
    if loose := [{"blob": blob} for blob in before_blobs - after_blobs]:  # a file that was moved keeps its blob
        db.execute(loose_blobs.insert().values(due_at=0), loose)
    if fresh := [own | _entry(new, path) for path in changed if path in new.attributes]:
        db.execute(workspace_entries.insert(), fresh)
    if len(old.attributes) >= LARGE and len(changed) <= _MOST_PATHS:
        db.execute(
            workspace_commits.insert(), own | {"version": new.version, "previous": old.version, "paths": changed}
        )
        db.execute(_DROP_COMMITS, {"who": workspace.subject, "oldest": new.version - _LISTED})
    return new


def delete(db: Connection, workspace: WorkspaceId) -> bool:
    """False if there is no such workspace."""
    before = take_turn(db, workspace.subject)
    db.execute(sessions.delete().filter_by(subject=workspace.subject, workspace=workspace.name))
    removal = workspaces.delete().where(_NAMED).returning(*workspaces.c["number", "entries", "size"])
    if not (row := db.execute(removal, _named(workspace)).first()):
        return False
    own = (workspace_entries.c.subject == workspace.subject) & (workspace_entries.c.workspace == row.number)
    blobs = select(workspace_entries.c.blob, literal(0)).where(own, workspace_entries.c.blob.is_not(None))
    db.execute(loose_blobs.insert().from_select(["blob", "due_at"], blobs))
    db.execute(workspace_entries.delete().where(own))
    db.execute(workspace_commits.delete().filter_by(subject=workspace.subject, workspace=row.number))
    db.execute(workspace_packages.delete().filter_by(subject=workspace.subject, workspace=workspace.name))
    left = Totals(before.commits, before.workspaces - 1, before.entries - row.entries, before.size - row.size)
    db.execute(_SET_TOTALS, {"who": workspace.subject, **left._asdict()})
    return True


def _caught_up(db: Connection, workspace: WorkspaceId, known: Manifest) -> Manifest | None:
    """None unless every commit since ``known`` is listed, up to the one whose entries are then read."""
    since = select(*workspace_commits.c["previous", "version", "paths"]).order_by(workspace_commits.c.version)
    since = since.filter_by(subject=workspace.subject, workspace=known.number)
    version, paths = known.version, set()
    for commit in db.execute(since.where(workspace_commits.c.version > known.version)).all():
        paths.update(commit.paths)
        if commit.previous != version or len(paths) > _MOST_PATHS:
            return None
        version = commit.version
    rows = db.execute(_PART, _named(workspace) | {"paths": [*paths]}).all()
    if not rows or rows[0].version != version:
        return None
    found, files = known.edited(), {row.path for row in rows if row.blob}
    for path in paths - files:
        found.drop(path)
    return _read_into(found, rows)


def _read_into(found: Manifest, rows: Iterable[Any]) -> Manifest:
    for found.number, found.version, path, blob, size, mode, mtime_ns in rows:
        if path:
            found.put(path, Attributes(mode, mtime_ns), File(blob, size) if blob else None)
    return found


def _counted_in(db: Connection, subject: str, before: Totals) -> Totals:
    """A conversation that only had a session leaves an empty workspace, and those must not use up the number."""
    if before.workspaces >= quota.MAX_WORKSPACES:
        with_packages = workspaces.c.name.in_(select(workspace_packages.c.workspace).filter_by(subject=subject))
        unused = workspaces.c.name != "", workspaces.c.changed_at < NOW - UNUSED_S, ~with_packages
        dropped = db.execute(workspaces.delete().filter_by(subject=subject, entries=0).where(*unused)).rowcount
        before = before._replace(workspaces=before.workspaces - dropped)
    quota.check_count(before)
    return before._replace(workspaces=before.workspaces + 1)


def _entry(holder: Manifest, path: str) -> dict[str, object]:
    file = holder.get(path)
    return {"path": path, "blob": file and file.blob, "size": file.size if file else 0} | holder.attributes[
        path
    ]._asdict()


def _named(workspace: WorkspaceId) -> dict[str, object]:
    return {"who": workspace.subject, "called": workspace.name}
