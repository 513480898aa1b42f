"""Workspaces: for each subject, a manifest in the database over immutable blobs.

A blob that no manifest names is listed in ``loose_blobs``: a new one before it is written, and a replaced one in the
transaction that replaces it. So a crash at any point leaks nothing, and only what is listed there is ever deleted.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Mapping

from sqlalchemy import Connection, bindparam, select

from reachbox.calls.call import new_id
from reachbox.calls.workspace import WorkspaceId
from reachbox.errors import BadRequest, Unavailable
from reachbox.store import NOW, Repository, Store, StoreError, insert_new, writing
from reachbox.store.blobs import BlobCache, Blobs
from reachbox.store.commit_counts import CommitCounts
from reachbox.store.large_values import LargeValues
from reachbox.store.tables import loose_blobs, workspace_files, workspaces
from reachbox.tools.workspaces.manifest import File, Manifest, folders_of
from reachbox.units import format_size
from reachbox_guest import names

logger = logging.getLogger("reachbox.sandbox")

KNOWN_MANIFESTS = 128
STAGED_S = 3600  # a commit has half of this to follow its blobs, and the collector waits for all of it

_MANIFEST = select(*workspace_files.c["path", "blob", "size"]).filter_by(subject=bindparam("subject"))


class Conflict(BadRequest):
    """Another call changed the same path first. Nothing was saved."""


class OverQuota(BadRequest):
    """The workspace would hold too much. Nothing was saved."""


class DatabaseDown(Unavailable):
    """The manifest cannot be read or saved, which may pass by itself. Nothing was saved."""


def subject_of(workspace: WorkspaceId | str) -> str:
    return workspace if isinstance(workspace, str) else workspace.subject


class Workspaces(Repository):
    def __init__(self, store: Store, blobs: Blobs, quota: int) -> None:
        super().__init__(store)
        self.quota = quota
        self.littered = asyncio.Event()  # set when there is something to collect
        self._blobs, self._cache = blobs, BlobCache(blobs)
        self._commit_counts = CommitCounts(store)
        self._known: dict[str, tuple[int | None, Manifest]] = {}  # each as of that many commits, or later

    def close(self) -> None:
        self._commit_counts.close()

    async def manifest(self, workspace: WorkspaceId | str) -> Manifest:
        subject = subject_of(workspace)
        commits, known = self._commit_counts.commits(subject), self._known.get(subject)
        if commits is None or not known or known[0] != commits:
            try:
                known = self._known[subject] = commits, await self.store.read(lambda db: _manifest(db, subject))
            except StoreError as error:
                raise _unusable(error) from None
            if len(self._known) > KNOWN_MANIFESTS:
                del self._known[next(iter(self._known))]
        return known[1]

    async def load(
        self, subject: WorkspaceId | str, wanted: Callable[[str, File], bool] = lambda *_: True
    ) -> tuple[Manifest, dict[str, bytes]]:
        """The manifest, and the contents of the wanted files, as of one moment."""
        earlier = None
        while (manifest := await self.manifest(subject)) != earlier:
            chosen = {path: file.blob for path, file in manifest.items() if wanted(path, file)}
            try:
                contents = await self._cache.get(chosen.values())
                return manifest, {path: contents[blob] for path, blob in chosen.items()}
            except FileNotFoundError:
                pass  # replaced and collected since the manifest was read
            except OSError as error:
                raise Unavailable(f"the workspace cannot be read: {error.strerror}") from None
            earlier = manifest
        raise Unavailable("a workspace file's contents are missing; the operator must restore the blobs folder")

    async def commit(
        self, subject: str, base: Manifest | None, written: Mapping[str, bytes], deleted: Collection[str] = ()
    ) -> dict[str, File]:
        """Makes every change or none, and returns the written files. With no ``base``, the last writer wins.

        After Conflict, OverQuota or Unavailable nothing has changed. After a StoreError that is not known.
        """
        if not written and not deleted:
            return {}
        new = {path: File(new_id(), len(data)) for path, data in written.items()}
        contents = {file.blob: written[path] for path, file in new.items()}
        staged = False
        try:
            if new:
                await self._stage(subject, base, new, deleted)
                staged = True
                await self._put(contents)
            await self._switch(subject, base, new, deleted)
        except StoreError as error:
            if (new and not staged) or not await self._was_made(subject, new, deleted):
                await self._discard(contents if staged else ())
                raise _unusable(error) from None
        except (Conflict, OverQuota, Unavailable):
            await self._discard(contents if staged else ())
            raise
        finally:
            self.littered.set()
        self._cache.keep(contents)
        return new

    async def collect(self) -> None:
        await LargeValues(self.store, self._blobs).collect(self._cache.forget)

    async def _put(self, contents: Mapping[str, bytes]) -> None:
        try:
            await asyncio.to_thread(self._blobs.put, contents)
        except OSError as error:
            raise Unavailable(f"the workspace cannot be saved: {error.strerror}") from None

    async def _discard(self, blobs: Collection[str]) -> None:
        """At once, and with no need of the database: they may be what fills its disk. It lists them, in any case."""
        with contextlib.suppress(OSError):
            await asyncio.to_thread(self._blobs.delete, blobs)

    @writing
    def _was_made(self, db: Connection, subject: str, new: dict[str, File], deleted: Collection[str]) -> bool:
        """Whether a commit that got no answer went through."""
        if self.store.is_shared:
            _take_turn(db, subject)  # it may still be under way
        current = _manifest(db, subject)
        return bool(new.items() & current.items()) if new else current.keys().isdisjoint(deleted)

    @writing
    def _stage(
        self, db: Connection, subject: str, base: Manifest | None, new: dict[str, File], deleted: Collection[str]
    ) -> None:
        self._check(_manifest(db, subject), base, new, deleted)  # early too, so that a refusal writes no blob
        db.execute(loose_blobs.insert().values(due_at=NOW + STAGED_S), [{"blob": file.blob} for file in new.values()])

    @writing
    def _switch(
        self, db: Connection, subject: str, base: Manifest | None, new: dict[str, File], deleted: Collection[str]
    ) -> None:
        _take_turn(db, subject)
        current = _manifest(db, subject)
        self._check(current, base, new, deleted)
        if old := [{"path": path, "blob": current[path].blob} for path in {*new, *deleted} if path in current]:
            db.execute(workspace_files.delete().filter_by(subject=subject, path=bindparam("path")), old)
            db.execute(loose_blobs.insert().values(due_at=0), [{"blob": row["blob"]} for row in old])
        if new:
            staged = loose_blobs.c.blob.in_([file.blob for file in new.values()])
            claim = loose_blobs.delete().where(staged, loose_blobs.c.due_at > NOW + STAGED_S / 2)
            if db.execute(claim).rowcount != len(new):
                raise Unavailable("saving the workspace took too long; try again")
            rows = [{"path": path, "blob": file.blob, "size": file.size} for path, file in new.items()]
            db.execute(workspace_files.insert().values(subject=subject), rows)

    def _check(self, current: Manifest, base: Manifest | None, new: dict[str, File], deleted: Collection[str]) -> None:
        for path in (*new, *deleted):
            if base is not None and current.get(path) != base.get(path):
                raise Conflict(f"another call changed {path!r} meanwhile")
        after = current | new
        for path in deleted:
            after.pop(path, None)
        if clash := {folder for path in after for folder in folders_of(path)} & after.keys():
            raise Conflict(f"{min(clash)!r} would be both a file and a folder")
        if len(after) > names.MAX_FILES:
            raise OverQuota(f"the workspace would hold {len(after):,} files, over its limit of {names.MAX_FILES:,}")
        if (size := _size(after)) > max(self.quota, _size(current)):  # one that is over a lowered quota may shrink
            raise OverQuota(f"the workspace would hold {size:,} bytes, over its quota of {format_size(self.quota)}")


def _take_turn(db: Connection, subject: str) -> None:
    """The row's lock makes one subject's commits take turns."""
    insert_new(db, workspaces, subject=subject, commits=0)
    db.execute(workspaces.update().filter_by(subject=subject).values(commits=workspaces.c.commits + 1))


def _unusable(error: StoreError) -> DatabaseDown:
    """Its own message names the database, so that goes to the log."""
    logger.warning("%s", error)
    return DatabaseDown("the database that lists the workspace cannot be used now; its disk may be full")


def _manifest(db: Connection, subject: str) -> Manifest:
    manifest = Manifest()
    manifest.update({path: File(blob, size) for path, blob, size in db.execute(_MANIFEST, {"subject": subject})})
    return manifest


def _size(manifest: dict[str, File]) -> int:
    return sum(file.size for file in manifest.values())
