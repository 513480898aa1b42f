"""A run's output and standard input while it goes on."""

import asyncio
import concurrent.futures
import contextlib
import io
from collections.abc import Callable

from reachbox.sandbox.remote import frames
from reachbox.sandbox.result import Display, Output, contents_shown
from reachbox.server.remote.peer import RunnerPeer


class LiveOutput:
    """A run that waits for its reader holds a slot and its memory, so it does not wait for long."""

    def __init__(self, peer: RunnerPeer, number: int, stop: Callable[[], None]) -> None:
        self._peer, self._number, self._stop = peer, number, stop
        self._unread = 0
        self._changed = asyncio.Event()
        self.waits = True
        self.note = ""  # for the end of its standard error

    def was_read(self, weight: int) -> None:
        self._unread -= weight
        self._changed.set()

    def stop_waiting(self) -> None:
        self.waits = False
        self._changed.set()

    async def send(self, event: Output | Display, run_id: str) -> None:
        while self.waits and self._unread > frames.WINDOW:
            self._changed.clear()
            try:
                await asyncio.wait_for(self._changed.wait(), stall_s := self._peer.reader.stall_s)
            except TimeoutError:
                self.note = f"\nreachbox: its output was not read for {stall_s:g} s, so the server cancelled it\n"
                self._stop()
        data = contents_shown(event) if isinstance(event, Display) else event.data
        self._unread += frames.weight(data)
        mime = {"mime": event.mime} if isinstance(event, Display) else {}
        said = {"kind": event.kind, "run_id": run_id, **mime}
        await self._peer.send_document(frames.EVENT, self._number, said, [data])


class LiveStdin(io.RawIOBase):
    """The client's own file. A run reads it on a thread."""

    def __init__(self, peer: RunnerPeer, number: int) -> None:
        self._peer, self._number, self._loop = peer, number, asyncio.get_running_loop()
        self._answer: asyncio.Future[bytes] | None = None
        self._ended = False

    def read(self, size: int = -1, /) -> bytes:
        with contextlib.suppress(RuntimeError, concurrent.futures.CancelledError):  # the server is stopping
            if not self._ended:
                return asyncio.run_coroutine_threadsafe(self.ask(size), self._loop).result()
        return b""

    async def ask(self, size: int = -1) -> bytes:
        if self._ended:
            return b""
        answer: asyncio.Future[bytes] = self._loop.create_future()
        self._answer = answer
        most = frames.PAYLOAD if size < 0 else min(size, frames.PAYLOAD)
        await self._peer.send(frames.frame(frames.WANTS_STDIN, self._number, frames.COUNT.pack(most)))
        return await answer

    def hear(self, data: bytes) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(data)

    def end(self) -> None:
        self._ended = True
        self.hear(b"")
