"""The supervisor's end of the channel to the host. Sending never blocks, so a slow host cannot stall a deadline."""

import os
import select

from reachbox_guest import wire


class HostGone(Exception):
    pass


class Channel:
    def __init__(self, incoming: int, outgoing: int) -> None:
        self.incoming, self.outgoing = incoming, outgoing
        self.backlog = bytearray()
        self.sent = 0  # bytes, in all
        self.frames = wire.Frames(limit=2**32)
        os.set_blocking(incoming, False)
        os.set_blocking(outgoing, False)

    def send(self, kind: int, payload: bytes = b"") -> None:
        """Queue a frame. `push` or `flush` sends it."""
        self.backlog += wire.HEADER.pack(kind, len(payload))
        self.backlog += payload

    def push(self) -> None:
        """Send as much as the host takes now."""
        try:
            if self.backlog:
                del self.backlog[: (count := os.write(self.outgoing, self.backlog))]
                self.sent += count
        except BlockingIOError:
            pass
        except ConnectionError:
            raise HostGone from None

    def flush(self, down_to: int = 0) -> None:
        while len(self.backlog) > down_to:
            self.push()
            if len(self.backlog) > down_to and select.select([self.incoming], [self.outgoing], [])[0]:
                self.pull()

    def pull(self) -> None:
        """Take in what the host has sent. Call it when `incoming` is readable."""
        try:
            data = os.read(self.incoming, wire.CHUNK // 4)
        except ConnectionError:
            raise HostGone from None
        if not data:
            raise HostGone
        self.frames.feed(data)

    def is_cancelled(self) -> bool:
        """For when the host sends nothing else that matters."""
        if select.select([self.incoming], [], [], 0)[0]:
            self.pull()
        return any(kind == wire.CANCEL for kind, _ in iter(self.frames.next, None))

    def receive(self) -> tuple[int, bytes]:
        while (frame := self.frames.next()) is None:
            select.select([self.incoming], [], [])
            self.pull()
        return frame
