"""Carries calls to the pipeline and their output back, and decides what becomes of one whose caller stops waiting."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from reachbox.calls.call import CallRequest, Event
from reachbox.calls.envelope import Code, Fault, Reply, spooled_envelope
from reachbox.calls.stages.arguments import find
from reachbox.concurrency.events import EventBuffer
from reachbox.concurrency.tasks import Background
from reachbox.reach import Reach
from reachbox.server.bodies import BodyRoom
from reachbox.spooled_json import JsonText

STREAMS: dict[str, Any] = {"content": {"text/event-stream": {}}}  # for a route's `responses`
HANG_UP = 6  # times calls.stall_s, after which a connection that takes nothing is closed
_ROOM = 64  # for events once their reader has stalled: all that a run can send before it is stopped


class Relay:
    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        reach.audit.after_replying = True
        self.bodies = BodyRoom(int(reach.settings.calls.body_memory))
        self._calls = Background()

    async def call(self, request: CallRequest) -> Reply:
        """The call has a task of its own, so it is recorded whatever becomes of the one that waits here."""
        task = self.submit(request)
        try:
            return await asyncio.shield(task)
        finally:
            if not task.done():
                self.interrupt(task, request)

    def submit(self, request: CallRequest) -> asyncio.Task[Reply]:
        return self._calls.start(self.reach.submit(request))

    def interrupt(self, task: asyncio.Task[Reply], request: CallRequest) -> None:
        """Stops a read or a run. Any other write goes on to its end: to stop it would only make its outcome unknown."""
        with contextlib.suppress(Fault):  # the pipeline is about to refuse it
            if find(self.reach.registry.catalogue, request.unwrapped().name, request.caller).interruptible:
                task.cancel()

    async def finish(self) -> None:
        await self._calls.finish()


class Unread(Exception):
    """Not a ``TimeoutError``, which Starlette would take for a broken socket."""


class StreamReader:
    """The far end of one connection, which may carry many calls."""

    def __init__(self, relay: Relay) -> None:
        self.stall_s = relay.reach.settings.calls.stall_s
        self._read_at = 0.0

    async def send(self, send: Send, message: Message) -> None:
        try:
            async with asyncio.timeout(HANG_UP * self.stall_s):
                await send(message)
        except TimeoutError:
            raise Unread from None
        self._read_at = time.monotonic()

    @contextlib.contextmanager
    def awaited(self, on_stall: Callable[[], None]) -> Iterator[None]:
        """It has not stalled while it takes a long message, or another call's."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            if (left := self._read_at + self.stall_s - time.monotonic()) > 0:
                timer = loop.call_later(left, look)
            else:
                on_stall()

        timer = loop.call_later(self.stall_s, look)
        try:
            yield
        finally:
            timer.cancel()


class StreamedCall:
    """A call under way, whose output is read as it comes. ``encode`` gives an event as it is to be sent."""

    def __init__(
        self, relay: Relay, request: CallRequest, reader: StreamReader, encode: Callable[[Event], JsonText]
    ) -> None:
        self._relay, self._encode = relay, encode
        self._events = EventBuffer[Event](_ROOM)
        self._reader, self._stalled = reader, False
        self._request = replace(request, on_event=self._put, replies_if_cancelled=True)
        self._task: asyncio.Task[Reply] | None = relay.submit(self._request)
        self._task.add_done_callback(self._end)
        self._last: JsonText | None = None
        self._closed = False

    async def events(self) -> AsyncGenerator[tuple[JsonText, bool]]:
        """Each with whether it is the last, which is of the type ``reply``."""
        while event := await self._events.take():
            yield self._encode(event), False
        if self._task:
            self._task.result()  # which raises
        assert self._last
        yield self._last, True

    def cancel(self) -> None:
        """Waits a turn, since a task that is cancelled before its first step would leave no audit."""
        if self._task:
            asyncio.get_running_loop().call_soon(self._relay.interrupt, self._task, self._request)

    def _end(self, task: asyncio.Task[Reply]) -> None:
        """A long reply waits for its reader on disk."""
        self._events.end()
        if not (task.cancelled() or task.exception()):
            if not self._closed:
                self._last = self._encode({"type": "reply", **spooled_envelope(self._told(task.result()))}).spooled()
            self._task = None
            del self._request  # which refers back to this, so that the spool would wait for the garbage collector

    def abandon(self) -> None:
        """Nobody will read any more."""
        self._events.stop_waiting()
        self.cancel()

    def close(self) -> None:
        """Its connection has ended."""
        self.abandon()
        self._closed = True
        if self._last:
            self._last.close()

    async def _put(self, event: Event) -> None:
        """A run that waits for its reader holds a slot and its memory, and its timeout does not count."""
        with self._reader.awaited(self._stall):
            await self._events.put(event, size=1)

    def _stall(self) -> None:
        self._stalled = True
        self.abandon()

    def _told(self, reply: Reply) -> Reply:
        if self._stalled and reply.error and reply.error.code == Code.CANCELLED:
            message = f"nothing of its output was read for {self._reader.stall_s:g} s, so the call was cancelled"
            message += "; it may have had an effect" * (reply.status == "unknown")
            return replace(reply, error=replace(reply.error, message=message))
        return reply


class EventStream(StreamingResponse):
    """A call's output as server-sent events. To hang up is to cancel."""

    def __init__(self, relay: Relay, request: CallRequest) -> None:
        self._reader = StreamReader(relay)
        # In ASCII, since clients also end lines at U+2028 and the like.
        self._call = StreamedCall(relay, request, self._reader, lambda event: JsonText.in_ascii(event, b"data: %b\n\n"))
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        self._lines = _lines(self._call)
        super().__init__(self._lines, headers=headers, media_type="text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with contextlib.suppress(Unread):
                await super().__call__(scope, receive, partial(self._reader.send, send))
        finally:
            self._call.close()
            await self._lines.aclose()


async def _lines(call: StreamedCall) -> AsyncGenerator[bytes]:
    async for event, _ in call.events():
        async for piece in event.stream():
            yield piece
