"""The least of a blocking WebSocket client (RFC 6455), for a command that makes one run.

Importing the websockets package would take three times as long as that run does. It is used where there is a proxy.
"""

import base64
import contextlib
import os
import socket
import threading
from typing import BinaryIO, Protocol, cast

from reachbox.sandbox.remote import frames, messages
from reachbox.server_address import CONNECT_S, ServerAddress
from reachbox.units import KIB

_FINAL, _MASKED = 0x80, 0x80
_BINARY, _CLOSE, _PING, _PONG = 2, 8, 9, 10
_LENGTH_BYTES = {126: 2, 127: 8}
_MAX_HEAD, _MAX_HEADERS = 8 * KIB, 100
_SILENCE_S = 90  # a server pings every 20 s


class MessageSocket(Protocol):
    """Any thread may send, and one receives. Both raise OSError once the connection has ended."""

    def send(self, message: bytes) -> None: ...

    def receive(self) -> bytes: ...

    def close(self) -> None: ...


def connect(address: ServerAddress) -> MessageSocket:
    named = any(name.lower().endswith("_proxy") for name in os.environ)
    try:
        return _ThroughProxy(address) if named and address.may_use_proxy else DirectSocket.open(address)
    except OSError as error:
        raise messages.unreachable(address.url, error) from None


class DirectSocket:
    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._file = connection, cast(BinaryIO, connection.makefile("rb"))
        self._sending = threading.Lock()

    @classmethod
    def open(cls, address: ServerAddress) -> "DirectSocket":
        port = address.port or (443 if address.secure else 80)
        connection = socket.create_connection((address.host.encode(), port), CONNECT_S)  # type: ignore[arg-type]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if address.secure:
            import ssl  # start-up time

            connection = ssl.create_default_context().wrap_socket(connection, server_hostname=address.host)
        opened = cls(connection)
        try:
            opened._shake_hands(address)
        except BaseException:
            opened.close()
            raise
        connection.settimeout(_SILENCE_S)
        return opened

    def send(self, message: bytes) -> None:
        self._send(_BINARY, message)

    def receive(self) -> bytes:
        message = b""
        while True:
            first, size = self._read(2)
            if size in _LENGTH_BYTES:
                size = int.from_bytes(self._read(_LENGTH_BYTES[size]))
            elif size & _MASKED:
                raise OSError("the server masked a frame")
            if len(message) + size > frames.MAX_FRAME + 125:
                raise OSError("the server sent too long a message")
            kind, payload = first & 0x0F, self._read(size)
            if kind == _CLOSE:
                raise OSError(payload[2:].decode(errors="replace"))
            if kind == _PING:  # on a thread, so that reading goes on while another sender waits for the network
                threading.Thread(target=self._pong, args=[payload], daemon=True).start()
            elif kind != _PONG:
                message += payload
                if first & _FINAL:
                    return message

    def close(self) -> None:
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # which wakes the reader, with TLS too
        self._file.close()
        self._socket.close()

    def _shake_hands(self, address: ServerAddress) -> None:
        lines = (
            f"GET {address.path}{frames.PATH} HTTP/1.1",
            f"Host: {address.authority}",
            f"Authorization: Bearer {address.key}",
            "Upgrade: websocket",
            "Connection: Upgrade",
            "Sec-WebSocket-Version: 13",
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}",
        )
        self._socket.sendall("\r\n".join((*lines, "", "")).encode())
        words = self._file.readline(_MAX_HEAD).split()
        if len(words) < 2 or not words[0].startswith(b"HTTP/") or not (len(words[1]) == 3 and words[1].isdigit()):
            raise OSError("its answer is not HTTP")
        length = 0
        for _ in range(_MAX_HEADERS):
            name, _, value = self._file.readline(_MAX_HEAD).strip().partition(b":")
            if not name:
                break
            if name.lower() == b"content-length" and value.strip().isdigit():
                length = int(value.strip()[:9])
        if words[1] != b"101":  # the server's first message then shows that it has understood
            raise messages.refusal(address.url, int(words[1]), self._file.read(min(length, _MAX_HEAD)))

    def _pong(self, payload: bytes) -> None:
        with contextlib.suppress(OSError):
            self._send(_PONG, payload)

    def _send(self, kind: int, payload: bytes) -> None:
        size, mask = len(payload), os.urandom(4)
        code = size if size < 126 else 126 if size < 2**16 else 127
        length = size.to_bytes(_LENGTH_BYTES[code]) if code in _LENGTH_BYTES else b""
        masked = int.from_bytes(payload) ^ int.from_bytes((mask * (size // 4 + 1))[:size])
        with self._sending:
            self._socket.sendall(bytes([_FINAL | kind, _MASKED | code]) + length + mask + masked.to_bytes(size))

    def _read(self, size: int) -> bytes:
        try:
            data = self._file.read(size)
        except ValueError:  # it has been closed
            data = b""
        if len(data) < size:
            raise OSError("")
        return data


class _ThroughProxy:
    def __init__(self, address: ServerAddress) -> None:
        from websockets.exceptions import InvalidStatus, WebSocketException
        from websockets.sync.client import connect

        self._errors, self._stack = WebSocketException, contextlib.ExitStack()
        try:
            self._websocket = self._stack.enter_context(connect(**messages.handshake(address)))
        except InvalidStatus as error:
            raise messages.refusal(address.url, error.response.status_code, bytes(error.response.body)) from None
        except (WebSocketException, ImportError, ValueError) as error:
            raise OSError(str(error)) from None

    def send(self, message: bytes) -> None:
        try:
            self._websocket.send(message)
        except self._errors as error:
            raise OSError(str(error)) from None

    def receive(self) -> bytes:
        try:
            return bytes(self._websocket.recv(decode=False))
        except self._errors as error:
            raise OSError(str(error)) from None

    def close(self) -> None:
        self._stack.close()
