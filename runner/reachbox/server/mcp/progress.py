"""Tells a client that a long call is still running, so that it goes on waiting. A short call costs only a timer."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec
from starlette.types import Message, Send

BEAT_S = 1.0

Report = Callable[[float, float | None, str | None], Awaitable[None]]  # takes the progress, the total and a message

_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


@contextlib.asynccontextmanager
async def heartbeat(report: Report) -> AsyncIterator[None]:
    """Reports the seconds that have passed. No report is still on its way once the block has ended by itself."""
    loop = asyncio.get_running_loop()
    sending: asyncio.Future[None] | None = None
    began, beats = loop.time(), itertools.count(1)
    timer: asyncio.TimerHandle

    def beat(itself: Callable[..., None]) -> None:  # as in ``while_awake``, so that the response is freed at once
        nonlocal sending, timer
        timer = loop.call_later(BEAT_S, itself, itself)
        if not sending or sending.done():  # a client that does not read gets no more
            sending = asyncio.ensure_future(report(next(beats), None, f"Running for {loop.time() - began:.0f} s"))

    timer = loop.call_later(BEAT_S, beat, beat)
    try:
        yield
        timer.cancel()
        if sending:
            await sending
    finally:
        timer.cancel()
        if sending:
            sending.cancel()


class ProgressResponse:
    """An HTTP response that stays plain JSON, unless progress comes first and makes it a stream of events."""

    def __init__(self, send: Send, token: object) -> None:
        self._send, self._token = send, token
        self._streaming = self._answered = False
        self._body: list[bytes] = []

    async def report(self, progress: float, total: float | None, message: str | None) -> None:
        if self._answered:
            return
        if not self._streaming:
            self._streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        given = {"progressToken": self._token, "progress": progress, "total": total, "message": message}
        params = {name: value for name, value in given.items() if value is not None}
        notice = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
        await self._event(msgspec.json.encode(notice), last=False)

    async def send(self, message: Message) -> None:
        """Takes the JSON response."""
        self._answered = True
        if not self._streaming:
            await self._send(message)
        elif message["type"] == "http.response.body":
            self._body.append(message.get("body", b""))
            if not message.get("more_body"):
                await self._event(b"".join(self._body), last=True)

    async def _event(self, data: bytes, *, last: bool) -> None:
        for separator in "\x85\u2028\u2029":  # some clients end a line at these
            data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
        event = data and b"event: message\r\ndata: " + data + b"\r\n\r\n"
        await self._send({"type": "http.response.body", "body": event, "more_body": not last})
