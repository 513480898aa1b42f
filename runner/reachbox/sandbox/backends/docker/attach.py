"""Turns a container's attach stream into a plain socket.

The SDK's stream blocks, and may be a Unix socket, TLS, SSH or a Windows pipe, so a thread serves each direction.
"""

import contextlib
import os
import socket
import struct
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import docker

from reachbox_guest import wire

# When the runner's end of the stream closes, even by kill -9, the container's stdin does, and it exits.
UNTIL_DETACHED = dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True)

_HEADER = struct.Struct(">BxxxI")  # the engine's own framing: which stream, and how many bytes
_STDOUT = 1

_attached: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _let_go() -> None:
    """A forked child's copy of a stream would keep its container alive after the runner was killed."""
    for sock in _attached:
        if (descriptor := sock.detach()) >= 0:
            os.close(descriptor)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)


class EngineOutput:
    """Takes the engine's framing off what a container writes."""

    def __init__(self) -> None:
        self.stderr = b""  # its end: what a container that could not even start had to say
        self._header = b""
        self._stream = self._left = 0

    def stdout(self, data: memoryview) -> Iterator[memoryview]:
        while data:
            if not self._left:
                wanted = _HEADER.size - len(self._header)
                self._header, data = self._header + data[:wanted], data[wanted:]
                if len(self._header) == _HEADER.size:
                    (self._stream, self._left), self._header = _HEADER.unpack(self._header), b""
                continue
            piece, data = data[: self._left], data[self._left :]
            self._left -= len(piece)
            if self._stream == _STDOUT:
                yield piece
            else:
                self.stderr = (self.stderr + piece)[-1000:]


def open_stream(api: docker.APIClient, container: str) -> Any:
    return api.attach_socket(container, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})


def framed_socket(stream: Any) -> socket.socket:
    """The stream with its framing left on. One that is a plain socket already needs no thread."""
    if type(engine := _beneath(stream)) is not socket.socket:
        return AttachStream(stream, lambda: None, framed=True).socket
    _attached.add(sock := engine.dup())
    _close(stream)
    return sock


class AttachStream:
    def __init__(self, stream: Any, when_closed: Callable[[], None], *, framed: bool = False) -> None:
        """``when_closed`` runs on a thread, once the runner has closed `socket`."""
        self._stream, self._when_closed = stream, when_closed
        self._engine = _beneath(stream)
        self._engine.settimeout(None)
        if isinstance(self._engine, socket.socket):
            _attached.add(self._engine)
        self.socket, self._near = socket.socketpair()
        self._buffer = memoryview(bytearray(wire.CHUNK))
        self._output, self._framed = EngineOutput(), framed
        self._reader = threading.Thread(target=self._from_container, daemon=True)
        self._reader.start()
        threading.Thread(target=self._to_container, daemon=True).start()

    @property
    def stderr(self) -> bytes:
        return self._output.stderr

    def _from_container(self) -> None:
        with contextlib.suppress(Exception):  # each kind of stream has errors of its own, and all mean that it ended
            while data := self._receive():
                for piece in (data,) if self._framed else self._output.stdout(data):
                    self._near.sendall(piece)
        with contextlib.suppress(OSError):
            self._near.shutdown(socket.SHUT_WR)

    def _receive(self) -> memoryview:
        """A Windows pipe is opened for overlapped reads, which only its ``recv_into`` makes. SSH has only ``recv``."""
        if not hasattr(self._engine, "recv_into"):
            return memoryview(self._engine.recv(wire.CHUNK))
        return self._buffer[: self._engine.recv_into(self._buffer)]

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
            _close(self._stream)
            self._near.close()


def _beneath(stream: Any) -> Any:
    return getattr(stream, "_sock", stream)


def _close(stream: Any) -> None:
    for thing in (getattr(stream, "_response", stream), stream, _beneath(stream)):
        with contextlib.suppress(Exception):
            thing.close()
