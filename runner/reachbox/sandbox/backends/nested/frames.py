"""The frames that carry many links over one attach stream. Each payload begins with its link's number.

A side may send on a link while it has credit, and gets credit back as the other side's reader takes the bytes. So a
link whose reader stalls holds at most a window, and the stream goes on for all the others.
"""

import struct

from reachbox_guest import wire

NUMBER = struct.Struct("<Q")  # even if the runner opened the link, odd if the relay did
PASSED = struct.Struct("<QB")  # a new link's number and kind

DATA = 1  # some bytes, or one packet
PASS = 2  # a count, a PASSED for each new link, and the packet that they come with
CREDIT = 3  # a NUMBER of bytes
FINISH = 4  # that side sends no more
CLOSE = 5  # nor does it receive

KEEPER, LAYERS = 0, 2  # the links that exist from the start
MAX_FRAME = wire.CHUNK + 4096
MAX_PASSED = wire.MAX_TUNNELS  # of one link's connections that are open at once; the next ones wait

_OVERHEAD = 128  # what a piece costs beside its bytes, so that tiny ones are bounded too


def frame(kind: int, number: int, body: bytes | memoryview = b"") -> bytes:
    return wire.HEADER.pack(kind, NUMBER.size + len(body)) + NUMBER.pack(number) + body


def split(payload: bytes) -> tuple[int, bytes]:
    return NUMBER.unpack_from(payload)[0], payload[NUMBER.size :]


def passing(links: list[tuple[int, int]], packet: bytes) -> bytes:
    return b"".join((bytes([len(links)]), *(PASSED.pack(*link) for link in links), packet))


def passed(body: bytes) -> tuple[list[tuple[int, int]], bytes]:
    end = 1 + body[0] * PASSED.size
    return [*PASSED.iter_unpack(body[1:end])], body[end:]


def cost(size: int) -> int:
    return size + _OVERHEAD


class Window:
    """Both directions of one link."""

    def __init__(self, number: int) -> None:
        self.size = 2**18 if number % 2 else 2**22  # a run has one channel, and may have hundreds of connections
        self.credit = self.size
        self._taken = 0

    def take(self, size: int) -> int:
        """A piece has been read. The credit to give back now, which for most runs is never any."""
        self._taken += cost(size)
        if self._taken < self.size // 2:
            return 0
        granted, self._taken = self._taken, 0
        return granted
