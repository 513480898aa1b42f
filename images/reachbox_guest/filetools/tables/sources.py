"""Gets a file's bytes, unpacked if it is compressed. Of a large one, a glance takes only the start."""

import lzma
import os
import zipfile
import zlib
from dataclasses import dataclass, replace
from typing import IO

import pyarrow as pa

from reachbox_guest.filetools import FileToolError
from reachbox_guest.filetools.tables.table import damaged

WORKBOOKS = b"PK\3\4", b"\xd0\xcf\x11\xe0"
# What can be read whole, and typed, within the default limit of memory.
MAX_BYTES, MAX_CELLS = 64 << 20, 10_000_000
GLANCE, _SAMPLE = 2 << 20, 1 << 16
_CODECS = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ\0": "xz"}
_CODECS |= {b"BZh%d1AY" % level: "bz2" for level in range(1, 10)}


@dataclass
class Source:
    data: bytes
    whole: bool
    size: int | None  # of all of it, unpacked, if that is known
    unpacked: bool = False


def is_parquet(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1" and b"\0" in file.read(1020)


def load(path: str, glance: bool) -> Source:
    with open(path, "rb") as file:
        start, stored = file.read(8), os.fstat(file.fileno()).st_size
        codec = next((name for magic, name in _CODECS.items() if start.startswith(magic)), None)
        try:
            if start.startswith(b"PK\3\4") and not _is_document(archive := zipfile.ZipFile(file)):
                member = _only_member(archive, path)
                return replace(_take(archive.open(member), member.file_size, stored, glance), unpacked=True)
            file.seek(0)
            if not codec:
                return _take(file, stored, stored, glance)
            with lzma.LZMAFile(file) if codec == "xz" else pa.CompressedInputStream(file, codec) as unpacked:
                return replace(_take(unpacked, None, stored, glance), unpacked=True)
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise damaged(path, error) from None


def _is_document(archive: zipfile.ZipFile) -> bool:
    """Whether it is an office document of some kind, and not a folder that someone has zipped."""
    return any(name == "content.xml" or name.endswith(".rels") for name in archive.namelist())


def _only_member(archive: zipfile.ZipFile, path: str) -> zipfile.ZipInfo:
    members = [each for each in archive.infolist() if not each.is_dir() and not each.filename.startswith("__MACOSX/")]
    if len(members) != 1:
        names = ", ".join(repr(each.filename[:80]) for each in members[:10])
        raise FileToolError(
            f"{path!r} is an archive of {len(members)} files; unpack it with zipfile in run_python: {names}"
        )
    return members[0]


def _take(file: IO[bytes], size: int | None, stored: int, glance: bool) -> Source:
    if not glance or (size is not None and size <= GLANCE):
        return Source(file.read(), True, size)
    head = file.read(GLANCE)
    cells_per_byte = sum(map(head[:_SAMPLE].count, b",;\t|\n")) / _SAMPLE
    most = MAX_BYTES if head.startswith(WORKBOOKS) else int(min(MAX_BYTES, MAX_CELLS / max(cells_per_byte, 0.01)))
    if head[:_SAMPLE].lstrip().startswith((b"[", b"{")):
        most //= 2  # Python's objects take more room than Arrow's text
    if size is not None and size <= most:
        file.seek(0)
        return Source(file.read(size), True, size)
    if size is None and stored * 2 <= most and len(data := head + file.read(most + 1 - len(head))) <= most:
        return Source(data, True, size)
    return Source(head, False, size)
