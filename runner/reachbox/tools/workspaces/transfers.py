"""Uploads and downloads of one file, a piece at a time. No thread, lock or transaction waits for a client."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from reachbox.calls.call import new_id
from reachbox.calls.caller import NotFound
from reachbox.calls.workspace import WorkspaceId
from reachbox.concurrency.tasks import Periodic, to_the_end
from reachbox.errors import Unavailable
from reachbox.store import StoreError, leases
from reachbox.store.blobs import Blobs
from reachbox.tools.workspaces.changes import Changes
from reachbox.tools.workspaces.errors import ContentsMissing
from reachbox.tools.workspaces.manifest import File, Manifest
from reachbox.tools.workspaces.quota import Totals, check
from reachbox.tools.workspaces.reservations import Reservation
from reachbox.tools.workspaces.storage import Workspaces, database_errors, read_errors
from reachbox.units import KIB, MIB

T = TypeVar("T")

SMALL = 64 * KIB  # an upload that is committed from memory, as a run's files are
WRITE_SIZE = 4 * MIB
_GATHERED = 8 * MIB  # by all uploads together, so that many write less at a time
THREADS = 16  # of their own, since a slow disk or bucket would hold up all that the event loop's threads do


@dataclass(frozen=True)
class Download:
    """One version of a file, whatever becomes of the file meanwhile. Reading raises Unavailable."""

    version: str
    size: int
    _piece: Callable[[int, int], Awaitable[bytes]]
    _read_size: int

    async def pieces(self, start: int, end: int) -> AsyncIterator[bytes]:
        for at in range(start, end, self._read_size):
            yield await self._piece(at, min(at + self._read_size, end))

    async def read(self) -> bytes:
        return await self._piece(0, self.size)


class Transfers:
    def __init__(self, workspaces: Workspaces, blobs: Blobs) -> None:
        self._workspaces, self._blobs, self._store = workspaces, blobs, workspaces.store
        self._threads = ThreadPoolExecutor(THREADS, "reachbox-transfer")
        self._writing = 0

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def upload(
        self,
        workspace: WorkspaceId,
        path: str,
        data: bytes | AsyncIterable[bytes],
        size: int = 0,
        base: Manifest | None = None,
    ) -> int:
        """Returns the file's size, and raises as ``Workspaces.commit`` does. Room for ``size`` is found first."""
        if not isinstance(data, AsyncIterable):
            size, data = len(data), _in_pieces(data)
        chunks, pending = aiter(data), bytearray()
        if size <= SMALL and not await _fill(pending, chunks, SMALL):
            await self._workspaces.commit(workspace, base, {path: bytes(pending)})
            return len(pending)
        blob, size = new_id(), max(size, len(pending))
        changes = partial(Changes, base, deleted=(), attributes=None)
        current = await self._workspaces.manifest(workspace)  # so that a clash, or one file too many, is refused unread
        check(Totals(), current, changes({path: File(blob, 0)}, now_ns=0).applied_to(current), self._workspaces.quota)
        async with self._reserved(Reservation(new_id(), blob, workspace, path, uploading=True), size) as reservation:
            size = await self._write(reservation, size, pending, chunks)
            saving = self._workspaces.commit_staged(workspace, changes({path: File(blob, size)}, now_ns=time.time_ns()))
            await to_the_end(saving, then_cancel=True)
        return size

    @contextlib.asynccontextmanager
    async def open(self, workspace: WorkspaceId, path: str) -> AsyncIterator[Download]:
        """Raises NotFound or Unavailable."""
        while True:
            if not (file := await self._file(workspace, path)):
                raise NotFound(f"your workspace has no file {path!r}")
            if file.size <= self._blobs.read_size:
                try:
                    data = await self._read(file.blob, 0, file.size)
                except Unavailable:
                    if await self._file(workspace, path) == file:
                        raise
                    continue  # replaced and collected since the manifest was read
                yield Download(file.blob, file.size, partial(_slice, data), self._blobs.read_size)
                return
            async with self._reserved(Reservation(new_id(), file.blob, workspace, path, uploading=False), file.size):
                if await self._file(workspace, path) == file:  # so the lease came before any collector's look
                    yield Download(file.blob, file.size, partial(self._read, file.blob), self._blobs.read_size)
                    return

    async def _file(self, workspace: WorkspaceId, path: str) -> File | None:
        return (await self._workspaces.manifest(workspace)).get(path)

    async def _read(self, blob: str, start: int, end: int) -> bytes:
        try:
            with read_errors():
                data = await self._on_thread(self._blobs.read, blob, start, end) if end > start else b""
        except FileNotFoundError:
            raise ContentsMissing from None
        if len(data) != end - start:
            raise ContentsMissing
        return data

    async def _write(
        self, reservation: Reservation, room: int, pending: bytearray, chunks: AsyncIterator[bytes]
    ) -> int:
        """No byte is written before there is room for it."""
        quota, size, more = self._workspaces.quota, 0, True
        writer = await self._saving(self._blobs.writer, reservation.blob, max(room, quota))
        self._writing += 1
        try:
            while more:
                more = await _fill(pending, chunks, min(WRITE_SIZE, quota, max(_GATHERED // self._writing, SMALL)))
                if (size := size + len(pending)) > room:
                    with database_errors():
                        await self._store.write(partial(reservation.grow, size=size, quota=quota))
                await self._saving(writer.write, pending)
                pending.clear()
            await self._saving(writer.finish)
        except BaseException:
            await self._saving(writer.abandon)
            raise
        finally:
            self._writing -= 1
        return size

    @contextlib.asynccontextmanager
    async def _reserved(self, reservation: Reservation, size: int) -> AsyncIterator[Reservation]:
        renewals = Periodic(lambda _: None)  # the next may get through, and a lease that is lost ends in an error
        with database_errors():
            await self._store.write(partial(reservation.begin, size=size, quota=self._workspaces.quota))
        try:
            renewals.every(leases.LEASE_S / 4, partial(self._store.write, reservation.renew))
            yield reservation
        finally:
            await to_the_end(self._end(reservation, renewals), then_cancel=True)

    async def _end(self, reservation: Reservation, renewals: Periodic) -> None:
        await renewals.aclose()
        with contextlib.suppress(StoreError):  # then it expires
            await self._store.write(reservation.end)
        self._workspaces.littered.set()

    async def _saving(self, step: Callable[..., T], *args: object) -> T:
        """Not cancelled midway, so that a writer is never abandoned while it writes."""
        try:
            return await to_the_end(self._on_thread(step, *args), then_cancel=True)
        except OSError as error:
            raise Unavailable(f"the workspace cannot be saved: {error.strerror}") from None

    def _on_thread(self, step: Callable[..., T], *args: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, step, *args)


async def _fill(pending: bytearray, chunks: AsyncIterator[bytes], size: int) -> bool:
    """Adds chunks until there are more than ``size`` bytes. False if they end first."""
    while len(pending) <= size:
        if (chunk := await anext(chunks, None)) is None:
            return False
        pending += chunk
    return True


async def _in_pieces(data: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(data), WRITE_SIZE):
        yield data[start : start + WRITE_SIZE]


async def _slice(data: bytes, start: int, end: int) -> bytes:
    return data[start:end]
