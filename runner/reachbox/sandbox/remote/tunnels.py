"""A script's connections to its caller (``on_call``), carried in frames. Both ends of the WebSocket use this."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable

from reachbox.concurrency.tasks import Background
from reachbox.sandbox.remote import frames

KINDS = (frames.TUNNEL_DATA, frames.TUNNEL_READ, frames.TUNNEL_CLOSE)
_WINDOW = 2  # frames that the other end has not yet passed on, so that a tunnel which stalls holds up nothing else

Send = Callable[[bytes], Awaitable[None]]


class _Carried:
    def __init__(self, number: int, connection: socket.socket, send: Send) -> None:
        self._number, self._connection, self._send = number, connection, send
        self.arrived: asyncio.Queue[bytes] = asyncio.Queue(_WINDOW + 1)
        self.room = asyncio.BoundedSemaphore(_WINDOW)
        self.unwanted = False  # the other end takes no more

    async def carry(self, opening: bytes | None) -> None:
        """Until both directions have ended."""
        if opening:
            await self._send(opening)
        await asyncio.gather(self._outwards(), self._inwards())

    def stop_reading(self) -> None:
        """Whoever writes to it then gets an error, as when the reader of a local socket has closed it."""
        self.unwanted = True
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RD)

    async def _outwards(self) -> None:
        with contextlib.suppress(OSError):
            while data := await asyncio.get_running_loop().sock_recv(self._connection, frames.PAYLOAD):
                await self.room.acquire()
                if self.unwanted:
                    break
                await self._send(frames.frame(frames.TUNNEL_DATA, self._number, data))
        await self._send(frames.frame(frames.TUNNEL_DATA, self._number))

    async def _inwards(self) -> None:
        while data := await self.arrived.get():
            try:
                await asyncio.get_running_loop().sock_sendall(self._connection, data)
            except OSError:
                await self._send(frames.frame(frames.TUNNEL_CLOSE, self._number))
            await self._send(frames.frame(frames.TUNNEL_READ, self._number))
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)


class CallerTunnels:
    """``send`` must not raise when the WebSocket has closed."""

    def __init__(self, send: Send) -> None:
        self._send, self._tasks = send, Background()
        self._open: dict[int, _Carried] = {}

    def __len__(self) -> int:
        return len(self._open)

    def add(self, number: int, connection: socket.socket, opening: bytes | None = None) -> None:
        """Takes the connection over. ``opening`` is a frame to send before its data."""
        connection.setblocking(False)
        tunnel = self._open[number] = _Carried(number, connection, self._send)
        task = self._tasks.start(tunnel.carry(opening))
        task.add_done_callback(lambda _: self._open.pop(number, None))
        task.add_done_callback(lambda _: connection.close())

    def hear(self, kind: int, number: int, payload: bytes) -> None:
        """Raises ValueError if the other end does not keep to the window."""
        if not (tunnel := self._open.get(number)):
            return
        if kind == frames.TUNNEL_READ:
            tunnel.room.release()
        elif kind == frames.TUNNEL_CLOSE:
            tunnel.stop_reading()
        elif tunnel.arrived.full():
            raise ValueError("a tunnel was sent more than its window")
        else:
            tunnel.arrived.put_nowait(payload)

    async def close(self) -> None:
        self._tasks.cancel()
        await self._tasks.finish()
