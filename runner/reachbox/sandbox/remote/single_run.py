"""One streamed run on a server, for ``reachbox run --server``, which cannot wait for asyncio to load."""

import contextlib
import queue
import struct
import threading
from collections.abc import Iterator
from typing import Any

from reachbox.errors import ReachboxError
from reachbox.sandbox.remote import frames, messages, stdin
from reachbox.sandbox.remote.websocket import BlockingWebSocket
from reachbox.sandbox.request import RunRequest
from reachbox.sandbox.result import RunEvent
from reachbox.server_address import ServerAddress

_NUMBER = 1
_WAKE_S = 0.25  # on Windows, Ctrl-C interrupts no wait


class SingleRun:
    """It connects at once, since the server's limits say how much a command may read from files. It knows no proxy."""

    def __init__(self, address: ServerAddress) -> None:
        self._url = address.url
        self._arrived: queue.SimpleQueue[tuple[int, dict[str, Any], bytes] | ReachboxError] = queue.SimpleQueue()
        self._request: RunRequest | None = None
        self._sent = self._cancelled = False
        try:
            with contextlib.ExitStack() as stack:
                self._socket = stack.enter_context(contextlib.closing(BlockingWebSocket(address)))
                self.hello = messages.Hello.of(self._socket.receive())
                stack.pop_all()
        except OSError as error:
            raise messages.unreachable(self._url, error) from None
        threading.Thread(target=self._listen, daemon=True).start()  # it answers pings while standard input is read

    def events(self, request: RunRequest) -> Iterator[RunEvent]:
        """Output and displays, and then the result."""
        self._request, (args, body) = request, messages.run_fields(request, None)
        for frame in frames.document(
            frames.CALL, _NUMBER, messages.call_fields(args, request.subject, request, True), body
        ):
            if self._cancelled:
                yield messages.cancelled("", self.hello.backend, cell=False, began=False)
                return
            if not self._arrived.empty():
                break
            self._send(frame)
        self._sent = True
        if self._cancelled:
            self.cancel()
        yield from self._answers()

    def cancel(self) -> None:
        """A signal's handler may call this, in the middle of a send."""
        self._cancelled = True
        if self._sent:
            threading.Thread(target=self._send, args=[frames.frame(frames.STOP, _NUMBER)], daemon=True).start()

    def close(self) -> None:
        self._socket.close()

    def _answers(self) -> Iterator[RunEvent]:
        read = 0
        while (item := self._next())[0] == frames.EVENT:
            _, said, body = item
            yield messages.event_of(said, body)
            if (read := read + frames.weight(body)) >= frames.PAYLOAD:
                self._send(frames.frame(frames.READ, _NUMBER, frames.COUNT.pack(read)))
                read = 0
        _, said, body = item
        if "error" in said:
            raise messages.error_of(said)
        if "data" in said:
            yield messages.result_of(said["data"], body)
        else:
            yield messages.cancelled("", self.hello.backend, cell=False, began=said["began"])

    def _next(self) -> tuple[int, dict[str, Any], bytes]:
        while True:
            with contextlib.suppress(queue.Empty):
                if isinstance(item := self._arrived.get(timeout=_WAKE_S), ReachboxError):
                    raise item
                return item

    def _listen(self) -> None:
        documents = frames.Documents()
        try:
            while True:
                kind, number, payload = frames.parsed(self._socket.receive())
                if kind == frames.WANTS_STDIN and self._request and self._request.live_stdin:
                    stdin.answer(self._request.live_stdin, number, payload, self._send)
                elif whole := documents.add(kind, payload):
                    self._arrived.put((kind, *whole))
        except (OSError, ValueError, struct.error) as error:
            self._arrived.put(messages.lost(self._url, str(error)))

    def _send(self, frame: bytes) -> None:
        with contextlib.suppress(OSError):  # `_listen` says so
            self._socket.send(frame)
