"""The bytes of a state: large buffers, each at the start of a page, then the pickles, their index and a footer.

The footer's checksum covers all but the buffers. Those are mapped, not read, so only samples of them are checked.
"""

import marshal
import mmap
import os
import sys
from binascii import crc32
from collections.abc import Callable, Iterable
from typing import Any

Write = Callable[[bytes | memoryview], object]

# Marshalled code is for one version of Python. Raise the first number when older states would load differently.
_MAKER = f"format 1, Python {sys.version_info.major}.{sys.version_info.minor}".encode().ljust(32)
_MAGIC = b"reachbox state\n\0"
_FOOTER = len(_MAKER) + 4 * 8 + len(_MAGIC)
_PAGE = 4096
_CHECKED_WHOLE = 2**20  # of all the buffers together
_SAMPLES, _SAMPLE = 8, 256
MAPPED_FROM = 4 * _PAGE  # a smaller buffer goes inside a pickle


class Refused(Exception):
    """The state cannot be loaded, for the reason given."""


def write_state(write: Write, index: dict[str, Any], pickles: list[bytes], buffers: list[memoryview]) -> None:
    extents, size = [], 0
    for buffer in buffers:
        extents.append((size, len(buffer)))
        write(buffer)
        if padding := -len(buffer) % _PAGE:
            write(bytes(padding))
        size += len(buffer) + padding
    listing = marshal.dumps((index, extents, _sample(buffers)))
    numbers = size, sum(map(len, pickles)), len(listing)
    pieces = [*pickles, listing, _MAKER + b"".join(number.to_bytes(8) for number in numbers)]
    for piece in _joined([*pieces, _checksum(pieces).to_bytes(8) + _MAGIC]):
        write(piece)


def read_state(descriptor: int) -> tuple[dict[str, Any], mmap.mmap, list[memoryview]]:
    """The index, the file at its first pickle, and the buffers. Writing to one changes only this process's copy."""
    size = os.fstat(descriptor).st_size
    footer = os.pread(descriptor, _FOOTER, max(size - _FOOTER, 0))
    if len(footer) < _FOOTER or not footer.endswith(_MAGIC):
        raise Refused("its state is cut short or corrupt")
    maker = footer[: len(_MAKER)]
    start, pickled, listed, checksum = (int.from_bytes(footer[len(maker) + 8 * at :][:8]) for at in range(4))
    file = mmap.mmap(descriptor, size, mmap.MAP_PRIVATE)
    whole = memoryview(file)
    if start + pickled + listed + _FOOTER != size or crc32(whole[start : -8 - len(_MAGIC)]) != checksum:
        raise Refused("its state is corrupt")
    if maker != _MAKER:
        raise Refused(f"it was made with {maker.decode().strip()}, and this sandbox has {_MAKER.decode().strip()}")
    index, extents, sample = marshal.loads(whole[start + pickled : -_FOOTER])
    buffers = [whole[offset : offset + length] for offset, length in extents]
    if _sample(buffers) != sample:
        raise Refused("its state is corrupt")
    file.seek(start)
    return index, file, buffers


def _sample(buffers: list[memoryview]) -> int:
    if sum(map(len, buffers)) <= _CHECKED_WHOLE:
        return _checksum(buffers)
    chosen = buffers[:: len(buffers) // _SAMPLES + 1]
    return _checksum(part for buffer in chosen for part in (buffer[:_SAMPLE], buffer[-_SAMPLE:]))


def _checksum(pieces: Iterable[bytes | memoryview]) -> int:
    checksum = 0
    for piece in pieces:
        checksum = crc32(piece, checksum)
    return checksum


def _joined(pieces: list[bytes]) -> Iterable[bytes]:
    """Each variable has a pickle of its own, and most are a few bytes."""
    small: list[bytes] = []
    for piece in pieces:
        if len(piece) < 16 * _PAGE:
            small.append(piece)
            continue
        if small:
            yield b"".join(small)
            small.clear()
        yield piece
    yield b"".join(small)
