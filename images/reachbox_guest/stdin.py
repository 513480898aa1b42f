"""A run's standard input: bytes that came with the run, or a pipe that the host fills as the script empties it."""

import os

from reachbox_guest import displays, wire
from reachbox_guest.channel import Channel
from reachbox_guest.connections import Handlers


class Stdin:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._file: int | None = None
        self._pipe: int | None = None
        self._pending = b""

    def store(self, data: bytes) -> None:
        self._file = displays.append(self._file, data)

    def open(self, live: bool) -> int | None:
        """The script's end, which the caller closes. ``None`` if there is no input."""
        if not live:
            return self._file
        theirs, self._pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        self._channel.send(wire.WANTS_STDIN)
        return theirs

    def offer(self, data: bytes) -> None:
        """The answer to WANTS_STDIN. No bytes mean the end."""
        self._pending = data
        if not data:
            self.close()

    def watch(self, writers: Handlers) -> None:
        if self._pending and self._pipe is not None:
            writers[self._pipe] = self._write

    def close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None

    def _write(self) -> None:
        assert self._pipe is not None
        try:
            self._pending = self._pending[os.write(self._pipe, self._pending) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self.close()
        if not self._pending:
            self._channel.send(wire.WANTS_STDIN)
