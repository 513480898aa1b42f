"""A message between the host and a program: JSON, and then pieces of bytes that need no encoding."""

import io
import json
import socket
import struct
from collections.abc import Sequence
from typing import IO, Any

SIZES = struct.Struct("!QQ")  # of the JSON, and of the pieces together
MAX_JSON = 16 * 2**20


def parts(head: object, pieces: Sequence[Any] = ()) -> list[bytes]:
    """A message that has yet to be joined, so that its pieces are not copied."""
    sizes = [*map(len, pieces)]
    text = json.dumps([head, sizes], separators=(",", ":")).encode()
    return [SIZES.pack(len(text), sum(sizes)) + text, *pieces]


def pack(head: object, pieces: Sequence[bytes] = ()) -> bytes:
    return b"".join(parts(head, pieces))


def unpack(stream: IO[bytes]) -> tuple[Any, list[bytes]]:
    """Raises ValueError for what is not a message."""
    try:
        length, _ = SIZES.unpack(stream.read(SIZES.size))
        head, sizes = json.loads(stream.read(length))
        return head, [stream.read(size) for size in sizes]
    except (struct.error, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


def exchange(address: str, message: Sequence[bytes]) -> io.BytesIO:
    """Sends one message to the host, and gives its answer."""
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
        connection.settimeout(None)
        connection.connect(address)
        for part in filter(len, message):
            connection.sendall(part)
        return io.BytesIO(stream.read())
