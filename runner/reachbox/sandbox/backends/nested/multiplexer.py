"""The runner's end of the attach stream. A link here is a queue in memory, so a run costs no socket and no thread."""

import asyncio
import contextlib
import socket
import struct
from collections import deque
from collections.abc import Callable, Iterable
from typing import cast

from reachbox.concurrency.tasks import Background
from reachbox.sandbox.backends.links import PACKETS, Link
from reachbox.sandbox.backends.nested import frames
from reachbox_guest import wire

_SMALL = 2**14  # so many bytes go ahead of those who wait for the stream to drain
_SECONDS_TO_LINGER = 0.002  # a close waits this long to share a write, as with the request for the next container


class Multiplexer(asyncio.BufferedProtocol):
    def __init__(self, unwrap: Callable[[memoryview], Iterable[memoryview]] = lambda data: (data,)) -> None:
        """``unwrap`` takes the engine's own framing off."""
        self._unwrap = unwrap
        self._loop = asyncio.get_running_loop()
        self._buffer = memoryview(bytearray(wire.CHUNK))
        self._frames = wire.Frames(frames.MAX_FRAME)
        self._backlog: list[bytes] = []
        self._flushing: asyncio.Handle | None = None
        self._last_number = frames.LAYERS
        self.links: dict[int, RelayedLink] = {}
        self.pumps = Background()
        self.drained, self.lost = asyncio.Event(), asyncio.Event()
        self.drained.set()
        self.when_idle: Callable[[], object] = lambda: None  # once only the first two links are left
        self.keeper, self.layers = (RelayedLink(self, number, PACKETS) for number in (frames.KEEPER, frames.LAYERS))

    def open(self, kind: int) -> "RelayedLink":
        self._last_number += 2
        return RelayedLink(self, self._last_number, kind)

    @property
    def is_idle(self) -> bool:
        return all(number in (frames.KEEPER, frames.LAYERS) for number in self.links)

    def forget(self, link: "RelayedLink") -> None:
        if self.links.pop(link.number, None) and self.is_idle:
            self.when_idle()

    def write(self, data: bytes, *, urgent: bool = True) -> None:
        """All that is written in one turn of the loop leaves together."""
        self._backlog.append(data)
        if len(data) > _SMALL:
            self._flush()
        elif urgent and isinstance(self._flushing, asyncio.TimerHandle | None):
            if self._flushing:
                self._flushing.cancel()
            self._flushing = self._loop.call_soon(self._flush)
        elif not self._flushing:
            self._flushing = self._loop.call_later(_SECONDS_TO_LINGER, self._flush)

    def abort(self) -> None:
        """Shutting down also reaches the engine while a forked child of this process holds a copy of the socket."""
        if not self._transport.is_closing():
            with contextlib.suppress(OSError), self._transport.get_extra_info("socket").dup() as sock:
                sock.shutdown(socket.SHUT_RDWR)  # which uvloop's own stand-in for the socket cannot do
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()
        self.drained.set()
        for link in [*self.links.values()]:
            link.hear(frames.CLOSE, b"")

    def eof_received(self) -> None:
        self._transport.abort()

    def pause_writing(self) -> None:
        self.drained.clear()

    def resume_writing(self) -> None:
        self.drained.set()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        for data in self._unwrap(self._buffer[:nbytes]):
            self._frames.feed(data)
        try:
            while frame := self._frames.next():
                number, body = frames.split(frame[1])
                if link := self.links.get(number):
                    link.hear(frame[0], body)
                elif frame[0] == frames.PASS:
                    for new, _ in frames.passed(body)[0]:
                        self.write(frames.frame(frames.CLOSE, new), urgent=False)
        except (ValueError, IndexError, struct.error):  # no relay sends this, so the outer container is given up
            self.abort()

    def _flush(self) -> None:
        if self._flushing:
            self._flushing.cancel()
        backlog, self._backlog, self._flushing = self._backlog, [], None
        if not self._transport.is_closing():
            self._transport.write(b"".join(backlog))


class RelayedLink:
    def __init__(self, stream: Multiplexer, number: int, kind: int) -> None:
        self._stream, self.number, self._kind = stream, number, kind
        self._window = frames.Window(number)
        self._arrived: deque[bytes] = deque()
        self._held = 0  # the cost of what has arrived
        self._passed: deque[RelayedLink] = deque()  # connections that have arrived, or that have been taken, ahead
        self._taken: deque[socket.socket] = deque()
        self._connections: set[RelayedLink] = set()
        self._parent: RelayedLink | None = None
        self._changed = asyncio.Event()
        self._ended = self._closed = False
        stream.links[number] = self

    async def send(self, data: bytes) -> None:
        pieces = memoryview(data)
        for start in range(0, len(data), wire.CHUNK):
            await self._spend(len(piece := pieces[start : start + wire.CHUNK]))
            self._stream.write(frames.frame(frames.DATA, self.number, piece))

    async def send_with(self, packet: bytes, *kinds: int) -> list[Link]:
        await self._spend(len(packet))
        links = [self._stream.open(kind) for kind in kinds]
        body = frames.passing([(link.number, link._kind) for link in links], packet)
        self._stream.write(frames.frame(frames.PASS, self.number, body))
        return [*links]

    async def receive(self) -> bytes:
        while not self._arrived:
            if self._ended:
                return b""
            await self._change()
        data = self._arrived.popleft()
        self._held -= frames.cost(len(data))
        if (granted := self._window.take(len(data))) and not self._ended:
            self._stream.write(frames.frame(frames.CREDIT, self.number, frames.NUMBER.pack(granted)))
        return data

    def take_socket(self) -> socket.socket | None:
        """The news of a connection comes on another link, and may overtake it."""
        if self._closed:
            return None
        if len(self._taken) >= 4 * frames.MAX_PASSED:
            raise ValueError("it announced a connection that it may not")
        ours, theirs = socket.socketpair()
        self._taken.append(ours)
        self._join()
        return theirs

    def finish(self) -> None:
        self._drop_connections()  # or they could hold up the answer
        if not self._closed:
            self._stream.write(frames.frame(frames.FINISH, self.number))

    def close(self) -> None:
        if not self._closed:
            self._stream.write(frames.frame(frames.CLOSE, self.number), urgent=bool(self._parent))
        self._arrived.clear()
        self.hear(frames.CLOSE, b"")

    def hear(self, kind: int, body: bytes) -> None:
        if kind == frames.DATA:
            if self._held >= self._window.size or not body:
                raise ValueError("more than a window")
            self._held += frames.cost(len(body))
            self._arrived.append(body)
        elif kind == frames.CREDIT:
            self._window.credit += frames.NUMBER.unpack(body)[0]
        elif kind == frames.PASS:
            for number, its_kind in frames.passed(body)[0]:
                self._adopt(number, its_kind)
        else:
            self._ended = True
            if kind == frames.CLOSE:
                self._closed = True
                self._drop_connections()
                if self._parent:
                    self._parent._connections.discard(self)
                self._stream.forget(self)
        self._changed.set()

    async def _spend(self, size: int) -> None:
        while not self._closed:
            if self._window.credit <= 0:
                await self._change()
            elif size > _SMALL and not self._stream.drained.is_set():
                await self._stream.drained.wait()
            else:
                self._window.credit -= frames.cost(size)
                return
        raise BrokenPipeError("the link has closed")

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _adopt(self, number: int, kind: int) -> None:
        if number in self._stream.links or not number % 2 or len(self._connections) >= frames.MAX_PASSED:
            raise ValueError("a link that cannot be")
        link = RelayedLink(self._stream, number, kind)
        link._parent = self
        self._connections.add(link)
        self._passed.append(link)
        self._join()

    def _join(self) -> None:
        if self._passed and self._taken:
            self._stream.pumps.start(self._passed.popleft()._pump(self._taken.popleft()))

    def _drop_connections(self) -> None:
        for link in [*self._connections]:
            link.close()
        self._passed.clear()
        while self._taken:
            self._taken.pop().close()

    async def _pump(self, sock: socket.socket) -> None:
        """Whoever has the other end never half-closes, so its end is the connection's."""
        loop = asyncio.get_running_loop()

        async def outward() -> None:
            with contextlib.suppress(OSError):
                while data := await self.receive():
                    await loop.sock_sendall(sock, data)
                sock.shutdown(socket.SHUT_WR)
                while not self._closed:
                    await self._change()
                sock.shutdown(socket.SHUT_RDWR)

        with sock:
            sock.setblocking(False)
            sending = self._stream.pumps.start(outward())
            try:
                with contextlib.suppress(OSError):
                    while data := await loop.sock_recv(sock, wire.CHUNK):
                        await self.send(data)
            finally:
                self.close()
                sending.cancel()
                await asyncio.wait([sending])
