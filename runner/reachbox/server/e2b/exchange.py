"""One request and its response."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine, Mapping
from typing import Any, TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from reachbox.errors import BadRequest
from reachbox.server.bodies import MAX_BYTES, SHORT, BodyRoom
from reachbox.server.files import body_of
from reachbox.server.requests import decoded, parse_json, read_body
from reachbox.server.responses import SILENCE_S
from reachbox.units import KIB

T = TypeVar("T")

_PIECE = 256 * KIB  # small enough that a slow client takes each in time


class HungUp(BadRequest):
    """The client left, or stopped reading."""


class HttpExchange(contextlib.ExitStack):
    """Leaving it gives back the room that its body had."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, room: BodyRoom) -> None:
        super().__init__()
        self._request, self._send, self._room = Request(scope, receive), send, room
        self.path: str = scope["path"]
        self.headers: dict[str, str] = {}
        self.params: dict[str, str] = {}  # of its route
        self.subject = ""  # once it is known
        self.begun = self.ended = False
        self.patience: float = SILENCE_S  # with a client that takes nothing
        self._content_type = "application/json"

    def read_headers(self) -> None:
        self.headers = decoded(self._request.scope["headers"])

    @property
    def query(self) -> Mapping[str, str]:
        return self._request.query_params

    async def body(self) -> bytes:
        body = await read_body(self._request, MAX_BYTES)
        if len(body) > SHORT:
            self.callback((await self._room.reserve(self.subject, len(body))).release)
        return bytes(body)

    async def json(self, kind: type[T]) -> T:
        return parsed(await self.body() or b"{}", kind)

    async def chunks(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in body_of(self._request):
                yield chunk
        except ClientDisconnect:
            raise HungUp("the client left before it had sent the whole body") from None

    async def while_connected(self, work: Coroutine[Any, Any, T]) -> T:
        """Cancels ``work`` if the client hangs up. The body must have been read."""

        async def watch() -> None:
            while (await self._request.receive())["type"] != "http.disconnect":
                pass
            left.reschedule(0)

        try:
            async with asyncio.timeout(None) as left:
                watching = asyncio.create_task(watch())
                try:
                    return await work
                finally:
                    watching.cancel()
        except TimeoutError:
            if left.expired():
                raise HungUp("the client left") from None
            raise

    async def answer(self, value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        body = b"" if status == 204 else msgspec.json.encode(value)
        described = {"content-type": "application/json", "content-length": str(len(body))} if body else {}
        await self._begin(status, {**described, **(headers or {})})
        await self.write(body, last=True)

    def streams(self, content_type: str) -> None:
        """The response begins with its first write, so that an error before that can still have its own status."""
        self._content_type = content_type

    async def write(self, data: bytes, *, last: bool = False) -> None:
        if not self.begun:
            await self._begin(200, {"content-type": self._content_type, "x-accel-buffering": "no"})
        for at in range(0, len(data) or 1, _PIECE):
            more = not last or at + _PIECE < len(data)
            await self._in_time({"type": "http.response.body", "body": data[at : at + _PIECE], "more_body": more})
        self.ended = last

    async def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        # A script may have written the body, so a browser must never show it as a page.
        headers = {**headers, "x-content-type-options": "nosniff", "cache-control": "no-store"}
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        self.begun = True
        await self._in_time({"type": "http.response.start", "status": status, "headers": raw})

    async def _in_time(self, message: Message) -> None:
        try:
            async with asyncio.timeout(self.patience):
                await self._send(message)
        except TimeoutError:
            raise HungUp(f"the client read nothing for {self.patience:g} s") from None


def parsed(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.convert(parse_json(body), kind)
    except msgspec.ValidationError as error:
        raise BadRequest(f"Reachbox cannot take this request: {error!s:.300}") from None
