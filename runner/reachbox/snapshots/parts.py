"""Writes and reads one blob of a snapshot in checked blocks, with one batch under way while the next is handled."""

import asyncio
import contextlib
import struct
import zlib
from collections.abc import AsyncIterator, Callable

from reachbox.concurrency.tasks import to_the_end
from reachbox.errors import Unavailable
from reachbox.snapshots.access import StorageAccess
from reachbox.snapshots.errors import SnapshotDamaged
from reachbox.snapshots.records import BLOCK, StoredPart
from reachbox.store.blobs import BlobWriter
from reachbox.units import KIB, MIB

BATCH = 4 * MIB
_JOIN_BELOW = 32 * KIB  # smaller pieces are cheaper to copy than to keep and write apart
_CHECKSUM = struct.Struct("<I")


class PartWriter:
    def __init__(self, access: StorageAccess, blob: str, most: int) -> None:
        self.size = self.waiting = 0  # in all, and since the last flush
        self._access, self._blob, self._most = access, blob, most
        self._pieces: list[bytes | bytearray] = []
        self._writer: BlobWriter | None = None
        self._steps: list[asyncio.Future[None]] = []  # for the batch that is under way
        self._checksums: list[int] = []
        self._summed = 0

    @property
    def checksums(self) -> bytes:
        return b"".join(map(_CHECKSUM.pack, self._checksums))

    def add(self, data: bytes | bytearray | memoryview) -> None:
        if not (data := bytes(data)):  # a copy of what its owner may change
            return
        if len(data) >= _JOIN_BELOW:
            self._pieces.append(data)
        elif self._pieces and isinstance(last := self._pieces[-1], bytearray):
            last += data
        else:
            self._pieces.append(bytearray(data))
        self.size += len(data)
        self.waiting += len(data)

    async def flush(self, last: bool = False) -> None:
        """Starts to write what was added. After the ``last``, wait for it to be ``written``."""
        await self.written()
        if self.size:
            pieces, self._pieces, self.waiting = self._pieces, [], 0
            self._steps = [self._access.on_thread(self._write, pieces, last)]
            self._steps.append(self._access.on_thread(self._sum, pieces))

    async def written(self) -> None:
        try:
            for step in self._steps:
                await to_the_end(step, then_cancel=True)
        except OSError as error:
            raise Unavailable(f"the snapshot cannot be saved: {error.strerror}") from None

    async def abandon(self) -> None:
        with contextlib.suppress(Unavailable):
            await self.written()
        if self._writer:
            with contextlib.suppress(Unavailable):
                await self._access.on_thread(self._writer.abandon)

    def _write(self, pieces: list[bytes | bytearray], last: bool) -> None:
        self._writer = self._writer or self._access.blobs.writer(self._blob, self._most)
        for piece in pieces:
            self._writer.write(piece)
        if last:
            self._writer.finish()

    def _sum(self, pieces: list[bytes | bytearray]) -> None:
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                if not (filled := self._summed % BLOCK):
                    self._checksums.append(0)
                head, rest = rest[: BLOCK - filled], rest[BLOCK - filled :]
                self._checksums[-1] = zlib.crc32(head, self._checksums[-1])
                self._summed += len(head)


class PartReader:
    """Gives out no byte before its block has been checked."""

    def __init__(self, access: StorageAccess, part: StoredPart, damaged: Callable[[str], SnapshotDamaged]) -> None:
        self.size = part.size
        self._access, self._part, self._damaged = access, part, damaged
        self._step = max(access.blobs.read_size, BLOCK)
        self._last = 0, b""  # where the last blocks that were read begin, and those, which may hold the next file too

    async def pieces(self, start: int, end: int) -> AsyncIterator[bytes]:
        while start < end:
            at, blocks = self._last
            if not at <= start < at + len(blocks):
                at = start - start % BLOCK
                until = min(at + self._step, end + -end % BLOCK, self.size)
                self._last = at, (blocks := await self._access.on_thread(self._read, at, until))
            yield blocks[start - at : end - at]
            start = at + len(blocks)

    def _read(self, start: int, end: int) -> bytes:
        try:
            data = self._access.blobs.read(self._part.blob, start, end)
        except FileNotFoundError:
            raise self._damaged("is missing from the storage") from None
        except OSError as error:
            raise Unavailable(f"the snapshot cannot be read: {error.strerror}") from None
        if len(data) != end - start:
            raise self._damaged("has been cut short")
        for at in range(0, len(data), BLOCK):
            (expected,) = _CHECKSUM.unpack_from(self._part.checksums, (start + at) // BLOCK * _CHECKSUM.size)
            if zlib.crc32(memoryview(data)[at : at + BLOCK]) != expected:
                raise self._damaged("does not match its checksum")
        return data
