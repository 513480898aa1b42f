"""WebSocket messages of any length, in fragments. ASGI knows only whole ones, so this extends uvicorn's protocol.

A message arrives with its bytes under ``CONTENTS``. One that is sent may be a ``fragment`` of a text.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing
from typing import Any

from starlette.types import Message
from uvicorn.protocols.utils import ClientDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.exceptions import InvalidState
from websockets.frames import Frame

from reachbox.spool import IN_MEMORY, Spool
from reachbox.spooled_json import JsonText

CONTENTS = "reachbox.contents"
ON_STOP = "reachbox.on_stop"  # in a scope: what to call when the server stops, in place of closing the socket
FRAGMENT = 65532  # fits a length of two bytes, and keeps the mask of four in step

_FINAL, _CONTROL, _MASKED = 0x80, 0x08, 0x80
_LENGTH_BYTES = {126: 2, 127: 8}


async def send_text(send: Callable[[Message], Awaitable[None]], text: JsonText) -> None:
    """No other message may be sent meanwhile."""
    sent = 0
    async with aclosing(text.stream()) as pieces:
        async for piece in pieces:
            sent += len(piece)
            await send({"type": "websocket.send", "fragment": piece, "last": sent == text.size})


class Splitter:
    """Rewrites a client's long frames as short ones, since the library holds each frame whole. It checks nothing."""

    def __init__(self, most: int, whole: int = FRAGMENT) -> None:
        self._most = most  # a longer frame passes as it is, to be refused at once
        self._whole = whole  # and so does one that is no longer than this
        self._header = b""  # as far as it has come
        self._left = 0  # of the frame that is being written
        self._rest = 0  # of the client's frame, after that
        self._first, self._mask = 0, b""

    def feed(self, data: bytes) -> Iterator[bytes]:
        at = 0
        while at < len(data):
            if self._left:
                yield (piece := data[at : at + self._left])
                at, self._left = at + len(piece), self._left - len(piece)
            elif self._rest:
                yield self._next_header()
            else:
                self._header += (piece := data[at : at + self._header_size() - len(self._header)])
                at += len(piece)
                if len(self._header) == self._header_size():
                    yield self._begin()

    def _header_size(self) -> int:
        if len(self._header) < 2:
            return 2
        return 2 + _LENGTH_BYTES.get(self._header[1] & ~_MASKED, 0) + 4 * bool(self._header[1] & _MASKED)

    def _begin(self) -> bytes:
        header, self._header = self._header, b""
        size = header[1] & ~_MASKED
        if size in _LENGTH_BYTES:
            size = int.from_bytes(header[2 : 2 + _LENGTH_BYTES[size]])
        if header[0] & _CONTROL or not header[1] & _MASKED or not self._whole < size <= self._most:
            self._left = size
            return header
        self._first, self._mask, self._rest = header[0], header[-4:], size
        return self._next_header()

    def _next_header(self) -> bytes:
        self._left = min(self._rest, FRAGMENT)
        self._rest -= self._left
        first, self._first = self._first & ~_FINAL if self._rest else self._first, self._first & _FINAL
        length = bytes([_MASKED | self._left]) if self._left < 126 else bytes([_MASKED | 126]) + self._left.to_bytes(2)
        return bytes([first]) + length + self._mask


class FragmentingProtocol(WebSocketsSansIOProtocol):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._splitter = Splitter(self.config.ws_max_size, IN_MEMORY)
        self._message: Spool | None = None

    def data_received(self, data: bytes) -> None:
        super().data_received(b"".join(self._splitter.feed(data)) if self.handshake_initiated else data)

    def handle_cont(self, event: Frame) -> None:
        self._message = self._message or Spool()
        self._message.write(bytes(event.data))
        if event.fin:
            message: Any = {"type": "websocket.receive", CONTENTS: self._message.take()}
            self._message = None
            if not self.close_sent:
                self.queue.put_nowait(message)
                self.read_paused = True
                self.transport.pause_reading()

    handle_text = handle_bytes = handle_cont

    def shutdown(self) -> None:
        scope: dict[str, Any] = getattr(self, "scope", {})
        scope.get(ON_STOP, super().shutdown)()

    def keepalive_timeout(self) -> None:
        """While a message waits for room, the client's answer is not read."""
        if self.read_paused and self.writable.is_set() and self.ping_timeout:
            self.pong_timer = self.loop.call_later(self.ping_timeout, self.keepalive_timeout)
        else:
            super().keepalive_timeout()

    async def send(self, message: Any) -> None:
        if "fragment" not in message:
            await super().send(message)
            return
        await self.writable.wait()
        if self.disconnected or self.transport.is_closing():
            raise ClientDisconnected
        try:
            send = self.conn.send_continuation if self.conn.expect_continuation_frame else self.conn.send_text
            send(message["fragment"], message["last"])
        except InvalidState:
            raise ClientDisconnected from None
        self.transport.write(b"".join(self.conn.data_to_send()))
