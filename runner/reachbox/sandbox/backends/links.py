"""The runner's end of a socket that leads to a keeper or a container, whether or not that is on this kernel."""

import asyncio
import contextlib
import os
import socket
import sys
from typing import Protocol

from reachbox_guest import wire

STREAM, PACKETS = 1, 5  # Linux's numbers for SOCK_STREAM and SOCK_SEQPACKET


class Link(Protocol):
    """A link that has broken raises ``OSError``."""

    async def send(self, data: bytes) -> None:
        """All of it, or one packet. It waits while the far end is behind."""

    async def send_with(self, packet: bytes, *kinds: int) -> list["Link"]:
        """A packet that comes with the far end of a new link of each kind."""

    async def receive(self) -> bytes:
        """Some bytes, or one packet. Nothing, once either end has closed."""

    def take_socket(self) -> socket.socket | None:
        """The connection that the far end has passed with its next packet. ``ValueError`` if it is no such thing."""

    def finish(self) -> None:
        """Stop sending, and go on receiving."""

    def close(self) -> None: ...


class SocketLink:
    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._loop = asyncio.get_running_loop()
        self._users = 0
        self._closed = False

    async def send(self, data: bytes) -> None:
        self._users += 1
        try:
            await self._loop.sock_sendall(self._socket, data)
        finally:
            self._leave()

    async def send_with(self, packet: bytes, *kinds: int) -> list[Link]:
        with contextlib.ExitStack() as far_ends, contextlib.ExitStack() as near_ends:
            links: list[Link] = []
            descriptors = []
            for kind in kinds:
                near, far = socket.socketpair(type=kind)
                descriptors.append(far_ends.enter_context(far).fileno())
                links.append(SocketLink(near_ends.enter_context(near)))
            while True:
                try:
                    socket.send_fds(self._socket, [packet], descriptors) if kinds else self._socket.send(packet)
                except BlockingIOError:
                    await asyncio.sleep(0.001)
                else:
                    near_ends.pop_all()
                    return links

    async def receive(self) -> bytes:
        self._users += 1
        try:
            return await self._loop.sock_recv(self._socket, wire.CHUNK)
        finally:
            self._leave()

    def take_socket(self) -> socket.socket | None:
        try:
            _, rights, _, _ = self._socket.recvmsg(1, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)
            descriptor = int.from_bytes(rights[0][2], sys.byteorder)
        except (OSError, IndexError):
            return None
        try:
            return socket.socket(fileno=descriptor)
        except OSError:
            os.close(descriptor)
            raise ValueError("it passed a descriptor that is no socket") from None

    def finish(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Shutting down wakes whoever waits on the socket, and the last of them closes it.

        It also reaches the far end while a forked child of this process holds a copy.
        """
        self._closed = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._users += 1
        self._leave()

    def _leave(self) -> None:
        self._users -= 1
        if self._closed and not self._users:
            self._socket.close()
