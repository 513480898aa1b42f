"""What a remote runner and its server send each other on their WebSocket.

Each binary message is one *frame*: a kind, the number of a call or a tunnel, and a payload. A *document* is a JSON
object followed by plain bytes, its *body*. A long one is cut into frames, between which those of other calls may come.
"""

import json
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from reachbox.spool import Contents, part_of, pieces
from reachbox.units import KIB, MIB

PATH = "/v1/runner"
VERSION = 1

# From the client.
CALL = 1  # a document: what to do, then its standard input and its files
STOP = 2  # stop the script, and still reply
DROP = 3  # nobody waits for the reply any more
READ = 4  # a count: that much of the events' weight has been read
STDIN = 5  # the answer to WANTS_STDIN; no bytes mean the end
# From the server.
HELLO = 16  # a document, before all else: the version, the limits and the backend
EVENT = 17  # a document: output or a display
REPLY = 18  # a document, the last of its call
WANTS_STDIN = 19  # a count: the most bytes to send
SESSION = 20  # a document: a session has ended, fallen asleep or woken
TUNNEL_OPEN = 21  # a count: the call whose script has connected to its caller
# From either.
TUNNEL_DATA = 32  # no bytes mean that no more will come
TUNNEL_READ = 33  # one frame of data has been passed on
TUNNEL_CLOSE = 34

MORE = 0x80  # in a kind: the document goes on in a later frame
PAYLOAD = 240 * KIB  # which a server's spool keeps in memory
WINDOW = 16 * MIB  # of a call's events that may be unread, by `weight`
COUNT = struct.Struct("!I")
_HEAD = struct.Struct("!BI")
MAX_FRAME = _HEAD.size + PAYLOAD


def frame(kind: int, number: int, payload: bytes = b"") -> bytes:
    return _HEAD.pack(kind, number) + payload


def parsed(message: bytes) -> tuple[int, int, bytes]:
    """Raises struct.error if it is too short."""
    kind, number = _HEAD.unpack_from(message)
    return kind, number, message[_HEAD.size :]


def document(kind: int, number: int, fields: Mapping[str, Any], body: Iterable[Contents] = ()) -> Iterator[bytes]:
    """Its frames. No more of the body is read than the next one holds."""
    text = json.dumps(fields).encode()
    batch: list[bytes] = []
    size = 0
    for part in (COUNT.pack(len(text)) + text, *body):
        for piece in pieces(part, PAYLOAD):
            if size + len(piece) > PAYLOAD:
                yield b"".join([_HEAD.pack(kind | MORE, number), *batch])
                batch, size = [], 0
            batch.append(piece)
            size += len(piece)
    yield b"".join([_HEAD.pack(kind, number), *batch])


def halves(whole: Contents) -> tuple[Contents, Contents]:
    """A document's JSON and its body."""
    end = COUNT.size + int.from_bytes(whole[: COUNT.size])
    if end > len(whole):
        raise ValueError("a document is cut short")
    return part_of(whole, COUNT.size, end), part_of(whole, end, len(whole))


def split(body: Contents, sizes: Iterable[int]) -> list[Contents]:
    parts, at = [], 0
    for size in sizes:
        parts.append(part_of(body, at, at := at + size))
    if at != len(body):
        raise ValueError(f"a document names {at:,} bytes, and holds {len(body):,}")
    return parts


def weight(data: Contents) -> int:
    """Of an event."""
    return len(data) + KIB


class Documents:
    """Joins the frames of a server's documents."""

    def __init__(self) -> None:
        self._begun: dict[int, list[bytes]] = {}

    def add(self, kind: int, payload: bytes) -> tuple[dict[str, Any], bytes] | None:
        """The fields and the body, once one is whole."""
        self._begun.setdefault(kind & ~MORE, []).append(payload)
        if kind & MORE:
            return None
        text, body = halves(b"".join(self._begun.pop(kind)))
        return json.loads(bytes(text)), bytes(body)
