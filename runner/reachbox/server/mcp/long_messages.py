"""The SDK holds several copies of each message, so what is long goes round it, both ways."""

import contextlib
from typing import Any

import msgspec
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from reachbox.calls.values import dig
from reachbox.server.bodies import SHORT
from reachbox.server.requests import BODY, replaying
from reachbox.server.responses import JsonResponse, send_pieces
from reachbox.spool import IN_MEMORY
from reachbox.spooled_json import JsonText, Marks

EXCHANGE = "reachbox.exchange"  # where a scope has its ``Exchange``


class Exchange:
    """One request over HTTP. The SDK is given ``receive`` and ``send``, and ``finish`` follows it."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.marks, self.receive = Marks(), receive
        self.arguments: dict[str, Any] | None = None  # of a call, if the SDK is not shown them
        self._scope, self._receive, self._send = scope, receive, send
        self._start: Message | None = None  # until it is known how long the body is
        self._last: JsonText | None = None
        body: Any = scope.get(BODY)
        arguments = dig(body, "params.arguments") if isinstance(body, dict) else None
        if isinstance(arguments, dict) and body.get("method") == "tools/call" and _is_long(scope):
            self.arguments = arguments
            self.receive = replaying(
                msgspec.json.encode(body | {"params": body["params"] | {"arguments": {}}}), receive
            )

    async def send(self, message: Message) -> None:
        body, is_last = message.get("body", b""), not message.get("more_body")
        if message["type"] == "http.response.start" and "content-length" in Headers(raw=message["headers"]):
            self._start = message
        elif body and is_last and (self.marks or len(body) > IN_MEMORY):
            self._last = self.marks.filled(body).spooled()
        else:
            if start := self._start:
                self._start = None
                await self._send(start)
            await self._send(message)

    async def finish(self) -> None:
        """By now the SDK has let go of its copies, so a slow reader holds none."""
        if self._last and self._start:
            response = JsonResponse(self._last, self._start["status"], Headers(raw=self._start["headers"]))
            await response(self._scope, self._receive, self._send)
        elif self._last:  # the end of a stream of progress
            with contextlib.closing(self._last):
                await send_pieces(self._last.stream(), 200, {}, self._scope, self._receive, self._send_body)

    async def _send_body(self, message: Message) -> None:
        if message["type"] == "http.response.body":
            await self._send(message)


def _is_long(scope: Scope) -> bool:
    return int(Headers(scope=scope).get("content-length", SHORT + 1)) > SHORT
