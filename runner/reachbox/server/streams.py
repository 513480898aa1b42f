"""A call's output as server-sent events."""

import json
from collections.abc import AsyncIterator
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from reachbox.server.streaming import StreamedCall

STREAMS: dict[str, Any] = {"content": {"text/event-stream": {}}}  # for a route's `responses`


class EventStream(StreamingResponse):
    """To hang up is to cancel."""

    def __init__(self, flight: StreamedCall) -> None:
        self._flight = flight
        headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
        super().__init__(self._lines(), headers=headers, media_type="text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._flight.abandon()

    async def _lines(self) -> AsyncIterator[str]:
        async for event in self._flight.events():
            yield f"data: {json.dumps(event)}\n\n"  # in ASCII, since clients also end lines at U+2028 and the like
