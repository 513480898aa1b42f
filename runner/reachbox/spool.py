"""Large values that are on their way somewhere, held on disk instead of in memory.

A spool's file has no name, so it goes with the last value that uses it, or with the process.
"""

import contextlib
import math
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from reachbox.files import check_room
from reachbox.units import KIB, MIB

T = TypeVar("T")

IN_MEMORY = 256 * KIB  # of each spool, so that a small one opens no file
PIECE = 96 * KIB  # a multiple of three, so that pieces in base64 can be joined


class _SpoolFile:
    def __init__(self) -> None:
        import tempfile  # start-up time

        from reachbox.config.settings import cache_dir, state_dir

        for folder in (cache_dir(), state_dir(), None):  # the system's own folder is often in memory
            with contextlib.suppress(*[OSError] * bool(folder)):
                self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
                break
        weakref.finalize(self, self._file.close)
        self._folder, self._lock, self.size = folder or tempfile.gettempdir(), threading.Lock(), 0

    def append(self, data: bytes) -> None:
        """After an error ``size`` is as it was."""
        if not self.size or self.size % MIB + len(data) >= MIB:  # what it leaves free is more than that
            check_room(self._folder, len(data))
        with self._lock:
            self._file.seek(self.size)
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
            self.size += len(data)

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            data = self._file.read(end - start)
            while len(data) < end - start:  # a system call reads 2 GiB at most
                if not (more := self._file.read(end - start - len(data))):
                    raise OSError("a spool's file was cut short")
                data += more
            return data


class Spooled:
    """Bytes in a spool's file. A slice reads that part, and ``bytes()`` all of it."""

    def __init__(self, file: _SpoolFile, start: int, end: int) -> None:
        self._file, self._start, self._end = file, start, end

    def __len__(self) -> int:
        return self._end - self._start

    def __getitem__(self, part: slice) -> bytes:
        start, end, _ = part.indices(len(self))
        return self._file.read(self._start + start, self._start + max(start, end))

    def __bytes__(self) -> bytes:
        return self[:]

    def part(self, start: int, end: int) -> "Spooled":
        return Spooled(self._file, self._start + start, self._start + end)


Contents = bytes | Spooled


class Spool:
    """Takes one value after another. The first ``room`` bytes stay in memory, and so does what no disk takes."""

    def __init__(self, room: float = IN_MEMORY) -> None:
        self._room = room
        self._file: _SpoolFile | None = None
        self._chunks: list[bytes] = []  # of the present value, unless it is in the file
        self._start = 0  # of the present value in the file

    def write(self, data: bytes) -> None:
        self._room -= len(data)
        self._chunks.append(data)
        if self._room < 0:
            try:
                self._file = self._file or _SpoolFile()
                self._file.append(b"".join(self._chunks))
                self._chunks = []
            except OSError as error:
                import logging  # start-up time

                logging.getLogger("reachbox").warning("a large value stays in memory: %s", error)
                self._chunks.insert(0, bytes(self._take_from_file()))
                self._room = math.inf

    def take(self) -> Contents:
        """Ends the present value."""
        chunks, self._chunks = self._chunks, []
        return self._take_from_file() or b"".join(chunks)

    def keep(self, chunks: Iterable[bytes]) -> Contents:
        """One whole value."""
        for chunk in chunks:
            self.write(chunk)
        return self.take()

    def moved(self, data: Contents) -> Contents:
        """As ``keep``, for a value that may be in a spool already."""
        return data if isinstance(data, Spooled) else self.keep([data])

    def _take_from_file(self) -> Contents:
        if not self._file:
            return b""
        start, self._start = self._start, self._file.size
        return Spooled(self._file, start, self._start)


class SpooledFiles(Mapping[str, bytes]):
    """Reads a file each time that it is asked for. ``contents_of`` reads none."""

    def __init__(self, contents: Mapping[str, Contents]) -> None:
        self.contents = contents

    def __getitem__(self, name: str) -> bytes:
        return bytes(self.contents[name])

    def __contains__(self, name: object) -> bool:
        return name in self.contents

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents)

    def __len__(self) -> int:
        return len(self.contents)


def as_files(contents: Mapping[str, Contents]) -> Mapping[str, bytes]:
    """A plain dict, if all are in memory."""
    in_memory = {name: data for name, data in contents.items() if isinstance(data, bytes)}
    return in_memory if len(in_memory) == len(contents) else SpooledFiles(contents)


def contents_of(files: Mapping[str, T]) -> Mapping[str, T | Contents]:
    return files.contents if isinstance(files, SpooledFiles) else files


def pieces(data: Contents, size: int = PIECE) -> Iterator[bytes]:
    return (data[at : at + size] for at in range(0, len(data), size))


def part_of(data: Contents, start: int, end: int) -> Contents:
    return data[start:end] if isinstance(data, bytes) else data.part(start, end)
