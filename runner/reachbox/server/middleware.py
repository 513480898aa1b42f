"""What every request passes before any route: Host and Origin, the key, and the limits of its body."""

from dataclasses import dataclass

import msgspec
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from reachbox.server import bodies, callers
from reachbox.server.errors import REFUSED, refusal
from reachbox.server.hosts import Hosts
from reachbox.server.streaming import Relay
from reachbox.server.visit import Visit


@dataclass(frozen=True)
class Guard:
    """A route needs a key, and takes JSON alone, unless it is listed here. So a new one is guarded from the start."""

    app: ASGIApp
    relay: Relay
    hosts: Hosts
    public: tuple[str, ...]  # paths that need no key, nor does anything below them
    uploads: tuple[str, ...]  # paths below which a PUT is raw bytes, which its route reads with `bodies.read`
    pages: tuple[str, ...]  # paths below which a door signs people in, and reads its forms, by itself

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            try:
                receive = await self._admit(scope, receive)
            except ClientDisconnect:
                return
            except REFUSED as error:
                if scope["type"] == "websocket":
                    await WebSocket(scope, receive, send).send_denial_response(refusal(error))
                else:
                    await refusal(error)(scope, receive, send)
                return
        await self.app(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive) -> Receive:
        headers, method = callers.decoded(Headers(scope=scope)), scope.get("method", "GET")
        self.hosts.check(headers.get("host", ""), headers.get("origin"))
        if _below(scope["path"], self.pages):
            return receive
        if not _below(scope["path"], self.public):
            caller = await callers.identify(self.relay.reach.keys, headers)
            scope["reachbox.visit"] = Visit(self.relay, caller, headers)
        if method == "GET" or (method == "PUT" and _below(scope["path"], self.uploads)):
            return receive
        if body := await bodies.read(Request(scope, receive), bodies.MAX_BYTES):
            body = msgspec.json.encode(bodies.parse(body))
            MutableHeaders(scope=scope)["content-type"] = "application/json"  # `curl -d` calls it a form
        return _replaying(body, receive)


def _below(path: str, tops: tuple[str, ...]) -> bool:
    return any(path == top or path.startswith(f"{top}/") for top in tops)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
