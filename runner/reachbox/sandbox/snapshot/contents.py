"""What a snapshot is written to and read from: the storage, or memory for a fork of a small session."""

import contextlib
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

from reachbox.units import KIB, MIB

MOST_IN_MEMORY = 4 * MIB
_ENTRY = KIB


class Writer(Protocol):
    async def write_state(self, data: bytes) -> None: ...

    async def write_file(self, path: str, data: bytes = b"") -> None: ...

    def set_attributes(self, path: str, mode: int, mtime_ns: int) -> None: ...


class Reader(Protocol):
    def state(self) -> AsyncIterator[bytes]: ...

    async def entries(self) -> Sequence[Any]:
        """Each has a ``path``, a ``mode``, an ``mtime_ns`` and ``is_folder``."""

    def read(self, file: Any) -> AsyncIterator[bytes]: ...


class _HeldEntry(NamedTuple):
    path: str
    mode: int
    mtime_ns: int

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class InMemory:
    """A writer, and then a reader. Once it holds too much, it passes everything on to the writer from ``spill``."""

    def __init__(self, spill: Callable[[], Awaitable[Writer]]) -> None:
        self.state_size = 0
        self._spill, self._room = spill, MOST_IN_MEMORY
        self._spilt: Writer | None = None
        self._state: list[bytes] = []
        self._files: dict[str, list[bytes]] = {}
        self._entries: list[_HeldEntry] = []

    async def write_state(self, data: bytes) -> None:
        if writer := await self._beyond(len(data)):
            await writer.write_state(data)
        else:
            self._state.append(data)
            self.state_size += len(data)

    async def write_file(self, path: str, data: bytes = b"") -> None:
        if writer := await self._beyond(len(data) + _ENTRY):
            await writer.write_file(path, data)
        else:
            self._files.setdefault(path, []).append(data)

    def set_attributes(self, path: str, mode: int, mtime_ns: int) -> None:
        if self._spilt:
            self._spilt.set_attributes(path, mode, mtime_ns)
        else:
            self._entries.append(_HeldEntry(path, mode, mtime_ns))

    def open(self) -> contextlib.AbstractAsyncContextManager[Reader]:
        return contextlib.nullcontext(self)

    def state(self) -> AsyncIterator[bytes]:
        return _each(self._state)

    async def entries(self) -> Sequence[_HeldEntry]:
        return self._entries

    def read(self, file: _HeldEntry) -> AsyncIterator[bytes]:
        return _each(self._files.get(file.path, []))

    async def _beyond(self, size: int) -> Writer | None:
        self._room -= size
        if self._room < 0 and not self._spilt:
            self._spilt = writer = await self._spill()
            await writer.write_state(b"".join(self._state))
            for entry in self._entries:
                writer.set_attributes(*entry)
            for path, pieces in self._files.items():
                await writer.write_file(path, b"".join(pieces))
            self._state, self._files = [], {}
        return self._spilt


async def _each(pieces: list[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece
