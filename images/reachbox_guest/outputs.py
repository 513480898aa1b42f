"""Relays what a script prints and displays to the host."""

import _socket
import os
import stat
import struct
import time
from functools import partial
from typing import Any

from reachbox_guest import layout, wire
from reachbox_guest.connections import Handlers

_PIPE_BYTES = 2**16
# After a short read the pipes rest for this long, so that a script printing line by line travels in batches.
REST = 0.002
_RELAYED = (wire.VALUE, wire.DISPLAY, wire.IMPORTED, wire.SNAPSHOT)


class Outputs:
    def __init__(self, channel: Any, address: str = layout.DISPLAY_SOCKET) -> None:
        self.channel, self.address = channel, address  # the host's channel, or one activity's share of it
        (out, self.stdout), (err, self.stderr) = os.pipe(), os.pipe()
        self._pipes: Handlers = {
            out: partial(self._relay, out, wire.STDOUT),
            err: partial(self._relay, err, wire.STDERR),
        }
        self._displays = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        self._displays.bind(address)
        self._displays.setblocking(False)
        os.set_blocking(out, False)
        os.set_blocking(err, False)
        self.resting_until = 0.0
        self.dropped = False
        self.loading = False  # the script has yet to say how its state loaded
        self._moved = False

    def watch(self, readers: Handlers, now: float) -> None:
        if not self.channel.backlog:
            readers[self._displays.fileno()] = self._relay_display
            if now >= self.resting_until:
                readers.update(self._pipes)

    def drain(self) -> None:
        """Relay what is left once the script has stopped. A pipe can be grown to 1 MiB, hence the bound."""
        for _ in range(1024):
            self._moved = False
            self._relay_display()
            self.channel.flush(down_to=wire.CHUNK)
            if not self._moved:
                break
        self.relay_pipes()

    def has_display(self) -> bool:
        """Whether one waits to be relayed."""
        try:
            self._displays.recv(1, _socket.MSG_PEEK)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        self._displays.close()
        for descriptor in (*self._pipes, self.stdout, self.stderr):
            os.close(descriptor)

    def relay_pipes(self) -> None:
        for relay in self._pipes.values():
            for _ in range(2**20 // _PIPE_BYTES):
                self.resting_until = 0
                relay()
                if self.resting_until:
                    break

    def _relay(self, pipe: int, kind: int) -> None:
        try:
            data = os.read(pipe, _PIPE_BYTES)
        except BlockingIOError:
            data = b""
        if data:
            self.channel.send(kind, data)
        if len(data) < _PIPE_BYTES // 4:
            self.resting_until = time.monotonic() + REST

    def _relay_display(self) -> None:
        """A datagram holds a frame's kind, and the descriptor of a memory file with the frame's bytes."""
        try:
            kind, rights, _, _ = self._displays.recvmsg(1, _socket.CMSG_LEN(4))
        except BlockingIOError:
            return
        self._moved = True
        self.relay_pipes()  # what was printed before it arrives before it
        for _, _, packed in rights:
            (descriptor,) = struct.unpack("i", packed)
            try:
                info = os.fstat(descriptor)
                if info.st_size > wire.MAX_DISPLAY:
                    self.dropped = True
                elif stat.S_ISREG(info.st_mode) and kind and kind[0] in _RELAYED:
                    self.loading &= kind[0] != wire.SNAPSHOT
                    self.channel.send(kind[0], os.pread(descriptor, info.st_size, 0))
            except OSError:
                self.dropped = True
            finally:
                os.close(descriptor)
