"""Writes out what the buffers of a script's files and streams still hold."""

import _io
import gc
import os
import stat
import sys
from _weakrefset import WeakSet
from collections.abc import Iterator
from itertools import compress
from typing import Any

from reachbox_guest import syscalls

_BUFFERED = frozenset((_io.TextIOWrapper, _io.BufferedWriter, _io.BufferedRandom))


class UnflushedFiles:
    """A session's files, flushed after each cell. Its heap may be large, so that is searched only for a new file."""

    def __init__(self) -> None:
        self._files: WeakSet[Any] = WeakSet()
        self._unbuffered: set[tuple[int, int]] = set()  # searched for in vain, as a database's are

    def flush(self) -> None:
        try:
            self._find(set(_written_descriptors()))
        except OSError:  # the cell has used up its descriptors
            self._files.update(_buffered(gc.get_objects()))
        for file in [*self._files]:
            _flushed(file)
        syscalls.flush_c_streams()
        flush_streams()

    def _find(self, written: set[tuple[int, int]]) -> None:
        if written:
            self._files.update(_buffered(gc.get_objects(0)))
        for generation in (1, 2):
            if self._without_file(written) - self._unbuffered:
                self._files.update(_buffered(gc.get_objects(generation)))
        self._unbuffered = self._without_file(written)

    def _without_file(self, written: set[tuple[int, int]]) -> set[tuple[int, int]]:
        owned = {*map(_descriptor, self._files)}
        return {pair for pair in written if pair[0] not in owned}


def flush_files(things: list[Any]) -> None:
    for file in _buffered(things):
        _flushed(file)


def flush_streams() -> bool:
    """Whether standard output and standard error took all that was written to them."""
    flushed = [_flushed(getattr(sys, name, None)) for name in ("stdout", "stderr", "__stdout__", "__stderr__")]
    return flushed[0] and flushed[1]


def unlock_streams() -> list[Any]:
    """Put streams that take no lock in place of standard output and standard error. Returns the old ones."""
    old = []
    for name, number in (("stdout", 1), ("stderr", 2)):
        stream: Any = getattr(sys, name, None)
        is_original = stream is getattr(sys, f"__{name}__", None)
        if is_original and _descriptor(stream) == number and _flushed(stream):
            raw: Any = _io.FileIO(number, "w", closefd=False)
            new = _io.TextIOWrapper(raw, stream.encoding, stream.errors, line_buffering=True)
            vars(sys).update({name: new, f"__{name}__": new})
            old.append(stream)
    return old


def _buffered(things: list[Any]) -> Iterator[Any]:
    return compress(things, map(_BUFFERED.__contains__, map(type, things)))


def _flushed(file: Any) -> bool:
    try:
        if file is not None and not getattr(file, "closed", False):
            file.flush()
    except Exception:
        return False
    return True


def _descriptor(file: Any) -> int | None:
    try:
        return int(file.fileno())
    except Exception:
        return None  # closed, or in memory


def _written_descriptors() -> Iterator[tuple[int, int]]:
    """The number and inode of each regular file that is open for writing."""
    with os.scandir("/proc/self/fd") as entries:
        for entry in entries:
            number = int(entry.name)
            writable = number > 2 and entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
            if writable and stat.S_ISREG((info := os.fstat(number)).st_mode):
                yield number, info.st_ino
