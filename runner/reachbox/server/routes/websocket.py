"""Many calls at once over one WebSocket, with their output as it comes."""

import asyncio
import contextlib
import json
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import Field

from reachbox.calls.call import Event
from reachbox.calls.envelope import Code, Fault, Reply
from reachbox.concurrency.tasks import Background
from reachbox.server import requests
from reachbox.server.errors import REFUSED, problem_of
from reachbox.server.models import Body, CallBody, Visiting
from reachbox.server.requests import Unauthenticated, Visit
from reachbox.server.streaming import HANG_UP, StreamedCall

MAX_CALLS = 256  # at once, on one socket
_POLICY_VIOLATION = 1008

router = APIRouter(prefix="/v1")
Id = Annotated[str, Field(max_length=255)] | int


class Start(CallBody):
    type: Literal["call"] = "call"
    id: Id


class Cancel(Body):
    type: Literal["cancel"]
    id: Id


@router.websocket("/ws")
async def talk(socket: WebSocket, visit: Visiting) -> None:
    await socket.accept()
    await _SocketCalls(socket, visit).serve()


class _SocketCalls:
    def __init__(self, socket: WebSocket, visit: Visit) -> None:
        self._socket = socket
        self._visit = visit
        self._calls: dict[str | int, StreamedCall] = {}
        self._forwarding = Background()
        self._hang_up = asyncio.timeout(None)

    async def serve(self) -> None:
        try:
            async with self._hang_up:
                while (frame := await self._socket.receive())["type"] == "websocket.receive":
                    await self._handle(frame.get("bytes") or (frame.get("text") or "").encode())
        except TimeoutError:
            if not self._hang_up.expired():
                raise
        except Unauthenticated:
            await self._socket.close(_POLICY_VIOLATION, "the key was revoked")
        finally:
            for call in self._calls.values():
                call.abandon()
            self._forwarding.cancel()

    async def _handle(self, frame: bytes) -> None:
        named: dict[str, Any] = {}
        try:
            message = requests.parse_json(frame)
            named = message if isinstance(message, dict) else {}
            if named.get("type") != "cancel":
                await self._start(Start.model_validate(message))
            elif call := self._calls.get(Cancel.model_validate(message).id):
                call.cancel()
        except REFUSED as error:
            await self._send(
                named.get("id"), {"type": "error", **Reply("failed", error=problem_of(error)[1]).to_dict()}
            )
            if isinstance(error, Unauthenticated):
                raise

    async def _start(self, message: Start) -> None:
        # The socket outlasts its handshake, so the key is checked for every call.
        visit = replace(self._visit, caller=await requests.identify(self._visit.reach.keys, self._visit.headers))
        if message.id in self._calls:
            raise Fault(Code.INVALID_ARGS, f"the id {message.id!r} belongs to a call under way; give each its own")
        if len(self._calls) >= MAX_CALLS:
            raise Fault(Code.RATE_LIMITED, f"this socket has {MAX_CALLS} calls under way", transient=True)
        self._calls[message.id] = StreamedCall(visit.relay, message.request(visit, message.name, message.args))
        self._forwarding.start(self._forward(message.id))

    async def _forward(self, call_id: str | int) -> None:
        async for event in self._calls[call_id].events():
            if event["type"] == "reply":
                del self._calls[call_id]
            await self._send(call_id, event)

    async def _send(self, call_id: Any, event: Event) -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # it has closed, which `serve` is about to learn
            try:
                async with asyncio.timeout(HANG_UP * self._visit.reach.settings.calls.stall_s):
                    await self._socket.send_text(json.dumps({"id": call_id, **event}))
            except TimeoutError:
                self._hang_up.reschedule(0)
