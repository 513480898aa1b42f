"""The framing of the Connect protocol's streams: a byte of flags, a length, and a JSON message."""

import struct
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any

import msgspec

from reachbox.errors import BadRequest
from reachbox.server.requests import TooLarge
from reachbox.units import format_size

STREAM_TYPE = "application/connect+json"
_HEADER = struct.Struct(">BI")
_LAST = 2


def enveloped(message: Any, *, last: bool = False) -> bytes:
    data = msgspec.json.encode(message)
    return _HEADER.pack(_LAST * last, len(data)) + data


async def messages_in(chunks: AsyncIterable[bytes], most: int) -> AsyncIterator[bytes]:
    """A message of over ``most`` bytes is refused before it is read."""
    pending = bytearray()
    async for chunk in chunks:
        pending += chunk
        while len(pending) >= _HEADER.size:
            flags, size = _HEADER.unpack_from(pending)
            if flags:
                raise BadRequest("a message is compressed or has other flags; send plain JSON")
            if size > most:
                raise TooLarge(f"a message is over {format_size(most)}; send less at a time")
            if len(pending) < (end := _HEADER.size + size):
                break
            message = bytes(pending[_HEADER.size : end])
            del pending[:end]
            yield message
    if pending:
        raise BadRequest("the body ends in the middle of a message")
