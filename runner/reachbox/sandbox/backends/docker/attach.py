"""Turns a container's attach stream into a plain socket.

The SDK's stream blocks, and may be a Unix socket, TLS, SSH or a Windows pipe, so a thread serves each direction.
"""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable
from typing import Any

from reachbox_guest import wire

_HEADER = struct.Struct(">BxxxI")  # the engine's own framing: which stream, and how many bytes
_STDOUT = 1


class AttachStream:
    def __init__(self, stream: Any, when_closed: Callable[[], None]) -> None:
        """``when_closed`` runs on a thread, once the runner has closed `socket`."""
        self._stream, self._when_closed = stream, when_closed
        self._engine = getattr(stream, "_sock", stream)
        self._engine.settimeout(None)
        self.socket, self._near = socket.socketpair()
        self._buffer = memoryview(bytearray(wire.CHUNK))
        self.stderr = b""  # its end: what a supervisor that could not even start had to say
        self._reader = threading.Thread(target=self._from_container, daemon=True)
        self._reader.start()
        threading.Thread(target=self._to_container, daemon=True).start()

    def _from_container(self) -> None:
        with contextlib.suppress(Exception):  # each kind of stream has errors of its own, and all mean that it ended
            header = b""
            while data := self._receive(_HEADER.size - len(header)):
                header += data
                if len(header) == _HEADER.size:
                    self._relay(*_HEADER.unpack(header))
                    header = b""
        with contextlib.suppress(OSError):
            self._near.shutdown(socket.SHUT_WR)

    def _receive(self, most: int) -> bytes:
        """A Windows pipe is opened for overlapped reads, which only its ``recv_into`` makes. SSH has only ``recv``."""
        if not hasattr(self._engine, "recv_into"):
            return bytes(self._engine.recv(most))
        return bytes(self._buffer[: self._engine.recv_into(self._buffer[:most])])

    def _relay(self, stream: int, length: int) -> None:
        while length and (data := self._receive(min(length, wire.CHUNK))):
            length -= len(data)
            if stream == _STDOUT:
                self._near.sendall(data)
            else:
                self.stderr = (self.stderr + data)[-1000:]

    def _to_container(self) -> None:
        with contextlib.suppress(OSError):
            while data := self._near.recv(wire.CHUNK):
                with contextlib.suppress(Exception):
                    self._engine.sendall(data)
        with contextlib.suppress(Exception):
            self._engine.shutdown(socket.SHUT_RDWR)
        try:
            self._when_closed()
        finally:
            self._reader.join(5)
            for thing in (getattr(self._stream, "_response", self._stream), self._stream, self._engine, self._near):
                with contextlib.suppress(Exception):
                    thing.close()
