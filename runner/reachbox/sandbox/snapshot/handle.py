"""``AsyncSnapshot``: a stored snapshot, as its caller holds it."""

from typing import TYPE_CHECKING

from reachbox.sandbox.snapshot.storage import SnapshotStorage

if TYPE_CHECKING:
    from reachbox.snapshots import SnapshotInfo


class SnapshotFacts:
    def __init__(self, subject: str, info: "SnapshotInfo") -> None:
        self._subject, self._info = subject, info

    def __repr__(self) -> str:
        return f"Snapshot(id={self.id!r}, size={self.size}, skipped={self.skipped!r})"

    @property
    def id(self) -> str:
        """What ``snapshot=`` takes in place of this object, in any process that has the same storage."""
        return self._info.id

    @property
    def subject(self) -> str:
        """The only subject whose runs and sessions can start from it."""
        return self._subject

    @property
    def size(self) -> int:
        """The bytes that it takes of its subject's quota."""
        return self._info.size

    @property
    def skipped(self) -> dict[str, str]:
        """Each variable or file that it could not carry, and why. A file's name begins with ``/work/``."""
        return dict(self._info.skipped)

    @property
    def expires_at(self) -> float:
        """When it will be deleted, in seconds since the epoch."""
        return self._info.expires_at


class AsyncSnapshot(SnapshotFacts):
    """A session's variables and files at one moment. It never changes."""

    def __init__(self, storage: SnapshotStorage, subject: str, info: "SnapshotInfo") -> None:
        super().__init__(subject, info)
        self._storage = storage

    async def files(self) -> dict[str, int]:
        """Returns the name and size of each of its files."""
        async with (await self._storage.open()).open(self._subject, self.id) as reader:
            return dict(sorted((entry.path, entry.size) for entry in await reader.entries() if not entry.is_folder))

    async def read(self, name: str) -> bytes:
        """Returns one of its files. That works even if its variables can no longer be loaded."""
        async with (await self._storage.open()).open(self._subject, self.id) as reader:
            return b"".join([piece async for piece in reader.read(await reader.file(name))])

    async def delete(self) -> None:
        """Removes it, if it is still there. Runs and sessions that have loaded it go on."""
        await self._storage.delete(self._subject, self.id)
