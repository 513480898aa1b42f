"""JSON whose long strings stay in a spool until it is sent, a piece at a time."""

import asyncio
import codecs
import json
import os
import re
from binascii import b2a_base64
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from typing import Any, Self

import msgspec

from reachbox.spool import IN_MEMORY, PIECE, Contents, Spool, pieces
from reachbox.units import KIB

_MARK = re.compile(rb"@spooled-([0-9a-f]{32})@")


class Base64:
    """Stands for the string that has these bytes in base64."""

    def __init__(self, data: Contents) -> None:
        self.data = data

    def __len__(self) -> int:
        return -(-len(self.data) // 3) * 4

    def __repr__(self) -> str:
        return f"… ({len(self.data):,} bytes)"

    def pieces(self) -> Iterator[bytes]:
        return (b2a_base64(piece, newline=False) for piece in pieces(self.data))

    def text(self) -> str:
        return b2a_base64(bytes(self.data), newline=False).decode()


class SpooledDict(dict[str, Any]):
    """JSON values among which there may be a ``Base64``. Only these are searched for one."""


Part = Contents | Base64


class Marks:
    """Short strings that stand for long ones while a value is encoded. They are random, so no data can hold one."""

    def __init__(self) -> None:
        self._parts: dict[bytes, Part] = {}

    def __bool__(self) -> bool:
        return bool(self._parts)

    def add(self, part: Part) -> str:
        """Bytes must be what stands between the quotes of a JSON string."""
        if not isinstance(part, Part):
            raise TypeError(f"a {type(part).__name__} is not a JSON value")
        self._parts[(name := os.urandom(16).hex()).encode()] = part
        return f"@spooled-{name}@"

    def filled(self, encoded: bytes) -> "JsonText":
        """The text with each mark replaced. Those marks are then forgotten."""
        split = _MARK.split(encoded) if self._parts else [encoded]
        used = {name: self._parts.pop(name) for name in split[1::2] if name in self._parts}
        return JsonText(used.get(each, b"@spooled-%b@" % each) if at % 2 else each for at, each in enumerate(split))


class JsonText:
    """Encoded JSON. However long it is, it holds little memory."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._parts = [*parts]
        self.size = sum(map(len, self._parts))

    @classmethod
    def of(cls, value: Any, form: bytes = b"%b") -> "JsonText":
        marks = Marks()
        return marks.filled(form % msgspec.json.encode(value, enc_hook=marks.add))

    @classmethod
    def in_ascii(cls, value: Any, form: bytes = b"%b") -> "JsonText":
        marks = Marks()
        return marks.filled(form % json.dumps(value, default=marks.add).encode())

    @property
    def is_short(self) -> bool:
        return self.size <= IN_MEMORY

    def __bytes__(self) -> bytes:
        only = self._parts[0] if len(self._parts) == 1 else None
        return only if isinstance(only, bytes) else b"".join(self.pieces())

    def pieces(self) -> Iterator[bytes]:
        """None is empty, and short ones are joined."""
        batch, size = [], 0
        for part in self._parts:
            for piece in part.pieces() if isinstance(part, Base64) else pieces(part):
                batch.append(piece)
                if (size := size + len(piece)) >= PIECE:
                    yield b"".join(batch)
                    batch, size = [], 0
        if batch:
            yield b"".join(batch)

    def spooled(self) -> Self:
        """Moves what is still in memory to a spool, if that is much."""
        if not self.is_short:
            keep = Spool(4 * KIB).moved
            self._parts = [Base64(keep(each.data)) if isinstance(each, Base64) else keep(each) for each in self._parts]
        return self

    def close(self) -> None:
        """Lets go of its spool now. The traceback of a broken connection may keep this itself for long."""
        self._parts.clear()

    async def stream(self) -> AsyncGenerator[bytes]:
        """For a reader that may be slow, or so fast that no other task would get a turn."""
        for at, piece in enumerate(self.spooled().pieces()):
            if at:
                await asyncio.sleep(0)
            yield piece


def escaped(data: Contents) -> Contents:
    """Text in UTF-8 as it stands between the quotes of a JSON string, in ASCII. Raises UnicodeDecodeError."""
    return Spool().keep(json.dumps(text)[1:-1].encode() for text in codecs.iterdecode(pieces(data), "utf-8"))


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of its dicts and lists, with ``change`` applied to all else."""
    if isinstance(value, dict):
        return {name: mapped(item, change) for name, item in value.items()}
    return [mapped(item, change) for item in value] if isinstance(value, list) else change(value)


def plain(value: Any) -> Any:
    """With the strings themselves."""
    if not isinstance(value, SpooledDict):
        return value
    return mapped(value, lambda each: each.text() if isinstance(each, Base64) else each)
