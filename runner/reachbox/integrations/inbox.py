"""The host's end of the messages that a program in a session sends. Whatever arrives is the container's to choose."""

import asyncio
import contextlib
import io
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from reachbox.integrations.guest.messages import MAX_JSON, SIZES, unpack

MAX_CONNECTIONS = 128

Answer = Callable[[Any, list[bytes]], Awaitable[bytes]]


class MessageInbox:
    """Is one cell's ``on_call``. A connection carries one message and its answer, and they take turns."""

    def __init__(self, answer: Answer, limit: int) -> None:
        """``limit`` is the most bytes that a message's pieces may have."""
        self._answer, self._limit = answer, limit
        self._connections: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def __call__(self, connection: socket.socket) -> None:
        if len(self._connections) >= MAX_CONNECTIONS:
            connection.close()
            return
        connection.setblocking(False)
        self._loop = asyncio.get_running_loop()
        task = asyncio.create_task(self._serve(connection))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: connection.close())

    def close(self) -> None:
        """Ends its connections, from any thread."""
        if self._loop:
            with contextlib.suppress(RuntimeError):  # the loop has closed, and everything on it has ended
                self._loop.call_soon_threadsafe(lambda: [task.cancel() for task in self._connections])

    async def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError):
            message = io.BytesIO()
            await _receive(connection, message, SIZES.size)
            text, pieces = SIZES.unpack(message.getvalue())
            if text <= MAX_JSON and pieces <= self._limit:
                async with self._turn:
                    await _receive(connection, message, text + pieces)
                    message.seek(0)
                    parts = unpack(message)
                    message.close()
                    await asyncio.get_running_loop().sock_sendall(connection, await self._answer(*parts))


async def _receive(connection: socket.socket, into: io.BytesIO, size: int) -> None:
    loop = asyncio.get_running_loop()
    while size:
        if not (chunk := await loop.sock_recv(connection, min(size, 2**20))):
            raise ConnectionResetError("it hung up in the middle of a message")
        size -= into.write(chunk)
