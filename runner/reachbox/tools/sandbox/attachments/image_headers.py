"""Reads the size of a container's PNG or JPEG image from its header. Nothing is decoded."""

import struct

from reachbox.spool import Contents
from reachbox_guest import pictures

_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff"
_PNG_HEADER, _PNG_END = _PNG + b"\0\0\0\rIHDR", b"IEND\xaeB`\x82"
_JPEG_END = b"\xff\xd9"
_FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # the kinds of JPEG that every decoder reads
_MAX_SEGMENTS = 1000


def mime_of(data: Contents) -> str | None:
    head = data[: len(_PNG)]
    return "image/png" if head == _PNG else "image/jpeg" if head.startswith(_JPEG) else None


def size_of(data: Contents) -> tuple[int, int] | None:
    """Its width and height, or None if it has no header of the usual kind."""
    head = data[: len(_PNG_HEADER) + 8]
    try:
        return struct.unpack_from(">II", head, len(_PNG_HEADER)) if head.startswith(_PNG_HEADER) else _jpeg_size(data)
    except struct.error:
        return None


def fits(data: Contents) -> bool:
    """Whether a model's API takes it. One that it refuses would fail every later turn of the conversation."""
    size = size_of(data) if len(data) <= pictures.MAX_BYTES and data[-8:].endswith((_PNG_END, _JPEG_END)) else None
    return size is not None and min(size) > 0 and max(size) <= pictures.MAX_SIDE


def _jpeg_size(data: Contents) -> tuple[int, int] | None:
    at = 2
    for _ in range(_MAX_SEGMENTS if data[:3] == _JPEG else 0):
        start, marker, length = struct.unpack(">BBH", data[at : at + 4])
        if start != 0xFF:
            break
        if marker in _FRAME_MARKERS:
            height, width = struct.unpack(">HH", data[at + 5 : at + 9])
            return width, height
        at += 2 + length
    return None
