"""Carries calls to the pipeline and their output back, and decides what becomes of one whose caller stops waiting."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import replace
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from reachbox.calls.call import CallRequest, Event
from reachbox.calls.envelope import Fault, Reply
from reachbox.calls.stages.arguments import find
from reachbox.concurrency.events import EventBuffer
from reachbox.concurrency.tasks import Background
from reachbox.reach import Reach

STREAMS: dict[str, Any] = {"content": {"text/event-stream": {}}}  # for a route's `responses`


class Relay:
    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        reach.audit.after_replying = True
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


class StreamedCall:
    """A call under way, whose output is read as it comes."""

    def __init__(self, relay: Relay, request: CallRequest) -> None:
        self._relay = relay
        self._events = EventBuffer[Event]()
        self._request = replace(request, on_event=self._events.put, replies_if_cancelled=True)
        self._task = relay.submit(self._request)
        self._task.add_done_callback(lambda _: self._events.end())

    async def events(self) -> AsyncGenerator[Event]:
        """The last is of the type ``reply``."""
        while event := await self._events.take():
            yield event
        yield {"type": "reply", **self._task.result().to_dict()}

    def cancel(self) -> None:
        """Waits a turn, since a task that is cancelled before its first step would leave no audit."""
        asyncio.get_running_loop().call_soon(self._relay.interrupt, self._task, self._request)

    def abandon(self) -> None:
        """Nobody will read any more."""
        self._events.stop_waiting()
        self.cancel()


class EventStream(StreamingResponse):
    """A call's output as server-sent events. To hang up is to cancel."""

    def __init__(self, call: StreamedCall) -> None:
        self._call = call
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        super().__init__(self._lines(), headers=headers, media_type="text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._call.abandon()

    async def _lines(self) -> AsyncIterator[str]:
        async for event in self._call.events():
            yield f"data: {json.dumps(event)}\n\n"  # in ASCII, since clients also end lines at U+2028 and the like
