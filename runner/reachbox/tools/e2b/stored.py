"""Sandboxes that are in storage. Each is a snapshot whose row has been given a name and the sandbox's record."""

import heapq
import json
from collections.abc import Callable, Iterator

import msgspec
from sqlalchemy import ColumnElement, Connection, select

from reachbox.calls.adapter import Services
from reachbox.errors import Unavailable
from reachbox.snapshots import SessionName, rows
from reachbox.store import NOW, Repository, reading, writing
from reachbox.store.tables import snapshots
from reachbox.tools.e2b.records import PageWanted, StoredSandbox

# In the place of a workspace's name, which can never hold a line break.
SANDBOXES, SNAPSHOTS = "\ne2b sandboxes", "\ne2b snapshots"

_ROW = snapshots.c
_KEY = "e2b"
_AT_ONCE = 20  # rows in memory


class SandboxStorage(Repository):
    """Of one kind: ``SANDBOXES`` or ``SNAPSHOTS``."""

    def __init__(self, services: Services, kind: str) -> None:
        super().__init__(services.store)
        self._services, self._kind = services, kind

    @writing
    def keep(self, db: Connection, stored: StoredSandbox, until: float) -> None:
        """Takes over the snapshot, or updates its record. Any other of that name is deleted."""
        owner, name = rows.owner_of(stored.record.subject), SessionName(self._kind, stored.name)
        own = rows.with_id(owner, stored.saved.snapshot_id)
        rows.take_turn(db, owner)
        if not (snapshot := rows.find(db, own)):
            raise Unavailable("the sandbox's snapshot was deleted meanwhile")
        rows.drop(db, rows.with_name(owner, name) & ~own)
        details = snapshot.details | {_KEY: msgspec.to_builtins(stored)}
        size = snapshot.size + len(json.dumps(details)) - len(json.dumps(snapshot.details))  # for the quota
        db.execute(snapshots.update().where(own).values(**name._asdict(), details=details, size=size, expires_at=until))

    @reading
    def find(self, db: Connection, subject: str, name: str) -> StoredSandbox | None:
        if not name.isprintable():
            return None
        return next(iter([*self._all(db, rows.with_name(rows.owner_of(subject), SessionName(self._kind, name)))]), None)

    @reading
    def page(
        self, db: Connection, subject: str, wanted: PageWanted, matches: Callable[[StoredSandbox], bool]
    ) -> list[StoredSandbox]:
        """With one more than the page holds, if there is one."""
        each = self._all(db, rows.in_workspace(rows.owner_of(subject), self._kind))
        fitting = (stored for stored in each if wanted.includes(stored.record.position) and matches(stored))
        first = heapq.nlargest if wanted.newest_first else heapq.nsmallest
        return first(wanted.limit + 1, fitting, key=lambda stored: stored.record.position)

    async def delete(self, stored: StoredSandbox) -> bool:
        """Of several processes that delete one at once, only one gets True."""
        return await self._services.snapshots.delete(stored.record.subject, stored.saved.snapshot_id)

    def _all(self, db: Connection, which: ColumnElement[bool]) -> Iterator[StoredSandbox]:
        query = select(_ROW.details, _ROW.expires_at).where(which, _ROW.complete, _ROW.expires_at > NOW)
        for details, expires_at in db.execute(query.execution_options(yield_per=_AT_ONCE)):
            stored = msgspec.convert(details[_KEY], StoredSandbox).at(self._services.clock.now())
            stored.record.expires_at = expires_at if stored.record.paused else None
            yield stored
