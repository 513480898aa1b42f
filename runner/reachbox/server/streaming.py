"""Carries calls from a door to the pipeline, and decides what becomes of one whose caller stops waiting."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import replace

from reachbox.calls.builtin.search_tools import unwrapped
from reachbox.calls.call import CallRequest, Event
from reachbox.calls.envelope import Fault, Reply
from reachbox.calls.stages.arguments import find
from reachbox.reach import Reach
from reachbox.tasks import Background

_BUFFERED_EVENTS = 16  # past these, the script waits for its reader


class Relay:
    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        reach.audit.after_replying = True
        self._calls = Background()

    def start(self, request: CallRequest) -> "StreamedCall":
        return StreamedCall(self, request)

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
            if find(self.reach.registry.catalogue, unwrapped(request).name, request.caller).interruptible:
                task.cancel()

    async def finish(self) -> None:
        await self._calls.finish()


class StreamedCall:
    """A call under way, whose output is read as it comes."""

    def __init__(self, relay: Relay, request: CallRequest) -> None:
        self._relay = relay
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._room = asyncio.Semaphore(_BUFFERED_EVENTS)
        self._heard = True
        self._request = replace(request, on_event=self._emit, replies_if_cancelled=True)
        self._task = relay.submit(self._request)
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))

    async def events(self) -> AsyncGenerator[Event]:
        """The last is of the type ``reply``."""
        while event := await self._events.get():
            self._room.release()
            yield event
        yield {"type": "reply", **self._task.result().to_dict()}

    def cancel(self) -> None:
        """Waits a turn, since a task that is cancelled before its first step would leave no audit."""
        asyncio.get_running_loop().call_soon(self._relay.interrupt, self._task, self._request)

    def abandon(self) -> None:
        """Nobody will read any more."""
        self._heard = False
        self._room.release()
        self.cancel()

    async def _emit(self, event: Event) -> None:
        await self._room.acquire()
        if self._heard:
            self._events.put_nowait(event)
        else:
            self._room.release()
