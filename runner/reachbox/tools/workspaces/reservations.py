"""The room that a subject's uploads and downloads take while they are under way, in any process.

An upload may count on the room of the file that it replaces, which stays on the disk until the upload is complete.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from reachbox.calls.workspace import WorkspaceId
from reachbox.errors import Unavailable
from reachbox.store import NOW, leases
from reachbox.store.tables import blob_leases, loose_blobs, workspace_entries, workspaces
from reachbox.tools.workspaces import rows
from reachbox.tools.workspaces.errors import OverQuota
from reachbox.tools.workspaces.storage import STAGED_S
from reachbox.units import format_size

_LEASE, _ENTRY = blob_leases.c, workspace_entries.c
_ITS_WORKSPACE = (workspaces.c.subject == _LEASE.subject) & (workspaces.c.name == _LEASE.workspace)
_ITS_FILE = (
    (_ENTRY.subject == _LEASE.subject) & (_ENTRY.workspace == workspaces.c.number) & (_ENTRY.path == _LEASE.path)
)
_PRESENT = _ENTRY.blob.label("present_blob"), func.coalesce(_ENTRY.size, 0).label("present_size")
_UNDER_WAY = (
    select(*_LEASE["blob", "workspace", "path", "size"], *_PRESENT)
    .select_from(blob_leases.outerjoin(workspaces, _ITS_WORKSPACE).outerjoin(workspace_entries, _ITS_FILE))
    .where(_LEASE.subject == bindparam("who"), _LEASE.uploading == bindparam("up"), _LEASE.ends_at >= NOW)
)


@dataclass(frozen=True)
class Reservation:
    """One lease. Each method is a transaction."""

    id: str
    blob: str
    workspace: WorkspaceId
    path: str
    uploading: bool

    def begin(self, db: Connection, size: int, quota: int) -> None:
        names = {"subject": self.workspace.subject, "workspace": self.workspace.name, "path": self.path}
        own = {"id": self.id, "blob": self.blob, "size": size, "uploading": self.uploading}
        db.execute(blob_leases.insert().values(**names, **own, ends_at=NOW + leases.LEASE_S))
        if self.uploading:
            db.execute(loose_blobs.insert().values(blob=self.blob, due_at=NOW + STAGED_S))
            self._check_uploads(db, size, quota)
        else:
            self._check_downloads(db, quota)

    def grow(self, db: Connection, size: int, quota: int) -> None:
        if not leases.renew(db, self.id, size=size):
            raise Unavailable("the upload was given up while the database could not be reached; send it again")
        self._check_uploads(db, size, quota)

    def renew(self, db: Connection) -> None:
        if leases.renew(db, self.id) and self.uploading:
            staged = loose_blobs.c.blob == self.blob, loose_blobs.c.due_at > NOW
            db.execute(loose_blobs.update().where(*staged).values(due_at=NOW + STAGED_S))

    def end(self, db: Connection) -> None:
        leases.end(db, self.id)

    def _check_uploads(self, db: Connection, size: int, quota: int) -> None:
        stored = rows.take_turn(db, self.workspace.subject).size
        arriving, present = Counter[tuple[str, str]](), {}
        for each in self._under_way(db):
            present[each.workspace, each.path] = each.present_size
            if each.blob != each.present_blob:  # else it has just been committed
                arriving[each.workspace, each.path] += each.size
        replaced = present.get(own := (self.workspace.name, self.path), 0)
        if arriving[own] <= replaced:
            return
        room = max(quota - stored + replaced, replaced)
        if size > room:
            raise OverQuota(
                f"{self.path!r} has at least {size:,} bytes, but there is room for {room:,}: this and the user's other "
                f"workspaces share a quota of {format_size(quota)}; delete files, or raise sandbox.workspace_quota"
            )
        if stored + (arriving - Counter(present)).total() > quota:
            raise OverQuota(
                f"the user's other uploads that are under way leave no room for {self.path!r} in the quota of "
                f"{format_size(quota)}; try again when they have ended"
            )

    def _check_downloads(self, db: Connection, quota: int) -> None:
        """Or slow downloads could keep any number of old versions on the disk."""
        old = {each.blob: each.size for each in self._under_way(db) if each.blob != each.present_blob}
        old.pop(self.blob, None)
        if sum(old.values()) > quota:
            raise Unavailable(
                f"the user is still downloading over {format_size(quota)} of files that have since been replaced or "
                "deleted; try again when those downloads have ended"
            )

    def _under_way(self, db: Connection) -> Sequence[Any]:
        return db.execute(_UNDER_WAY, {"who": self.workspace.subject, "up": self.uploading}).all()
