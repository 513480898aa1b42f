"""The host's end of the connections that a supervisor carries over its channel."""

import asyncio
import contextlib
import socket

from reachbox.concurrency.tasks import Background
from reachbox.sandbox.backends.channel import Broken, SupervisorChannel
from reachbox_guest import wire


class Tunnels:
    def __init__(self, channel: SupervisorChannel) -> None:
        self._channel = channel
        self._open: dict[bytes, _Tunnel] = {}
        self._tasks = Background()

    def open(self, label: bytes) -> socket.socket:
        if len(label) != wire.TUNNEL.size or label in self._open or len(self._open) >= 4 * wire.MAX_TUNNELS:
            raise Broken("it announced a connection that it may not")
        ours, theirs = socket.socketpair()
        self._open[label] = tunnel = _Tunnel(self._channel, label, ours)
        self._tasks.start(tunnel.serve()).add_done_callback(lambda _: self._open.pop(label).socket.close())
        return theirs

    def handle(self, kind: int, payload: bytes) -> None:
        if tunnel := self._open.get(payload[: wire.TUNNEL.size]):
            tunnel.handle(kind, payload[wire.TUNNEL.size :])

    def close(self) -> None:
        self._tasks.cancel()


class _Tunnel:
    def __init__(self, channel: SupervisorChannel, label: bytes, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._channel, self._label, self.socket = channel, label, sock
        self._loop = asyncio.get_running_loop()
        self._arrived: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._credit = asyncio.Semaphore(wire.TUNNEL_WINDOW)
        self._closed = False

    def handle(self, kind: int, data: bytes) -> None:
        if self._arrived.qsize() > wire.TUNNEL_WINDOW + 1 or len(data) > wire.CHUNK:
            raise Broken("it sent more than a connection's window")
        if kind == wire.TUNNEL_DATA:
            self._arrived.put_nowait(data)
            return
        if kind == wire.TUNNEL_CLOSE:
            self._closed = True
            self._arrived.put_nowait(None)
        self._credit.release()

    async def serve(self) -> None:
        await asyncio.gather(self._outward(), self._inward())
        await self._channel.send(wire.frame(wire.TUNNEL_CLOSE, self._label))

    async def _outward(self) -> None:
        while data := await self._arrived.get():
            with contextlib.suppress(OSError):  # the proxy has hung up, which `_inward` passes on
                await self._loop.sock_sendall(self.socket, data)
            await self._channel.send(wire.frame(wire.TUNNEL_ACK, self._label))
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR if data is None else socket.SHUT_WR)

    async def _inward(self) -> None:
        """Ends when the proxy does. The proxy never half-closes, so its end is the connection's."""
        with contextlib.suppress(OSError):
            while await self._credit.acquire() and not self._closed:
                if not (data := await self._loop.sock_recv(self.socket, wire.CHUNK)):
                    break
                await self._channel.send(wire.frame(wire.TUNNEL_DATA, self._label + data))
        self._arrived.put_nowait(None)
