"""Tools from code: the host's end of ``from reach import tools``.

A connection carries one call and its reply, each as one line of JSON. Whatever arrives is the script's to choose.
"""

import asyncio
import contextlib
import socket
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import msgspec

from reachbox.calls.adapter import Services
from reachbox.calls.call import Call, CallRequest
from reachbox.calls.envelope import Code, Problem, Reply, spooled_envelope
from reachbox.concurrency.sockets import read_line
from reachbox.concurrency.tasks import Background
from reachbox.spooled_json import JsonText
from reachbox.tools.sandbox.specs import FILES, RUN
from reachbox.units import format_size
from reachbox_guest.reach import MAX_CALL_BYTES

MAX_CONNECTIONS = 128
AT_ONCE = 8  # the other connections wait, unread


class _CallFromCode(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    args: dict[str, Any]
    reason: str | None = None


class Bridge:
    """For one run or cell. A call under way at its end goes on in ``background``, so that the outcome is recorded."""

    def __init__(self, call: Call, services: Services, own_tools: Collection[str], background: Background) -> None:
        self._call, self._services, self._own_tools, self._background = call, services, own_tools, background
        self._connections: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(AT_ONCE)
        self._closed = False
        self._under_way = 0
        self._remarks: dict[str, None] = {}
        self._replays: Counter[str] = Counter()
        self._wrote = False
        self.made = 0
        self.degraded = False

    @property
    def may_have_acted(self) -> bool:
        """Whether any of its calls changed something, or still may."""
        return self._wrote or bool(self._under_way)

    def accept(self, connection: socket.socket) -> None:
        if self._closed or len(self._connections) >= MAX_CONNECTIONS:
            connection.close()
            return
        connection.setblocking(False)
        task = asyncio.create_task(self._serve(connection))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: connection.close())

    def close(self) -> None:
        self._closed = True
        for task in self._connections:
            task.cancel()

    def notes(self) -> list[str]:
        """What the model must learn even if the script kept it quiet."""
        unfinished = f"{self._under_way} of its tool calls were still running when it ended, and may take effect."
        replays = [
            f"{count} of its calls to {name} repeated an earlier one, and sent nothing."
            for name, count in self._replays.items()
        ]
        return [*replays, *self._remarks, *[unfinished] * bool(self._under_way)]

    async def _serve(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            async with self._room:
                reply = await self._answer(await read_line(connection, MAX_CALL_BYTES))
                async for piece in JsonText.of(spooled_envelope(reply, attachments=False), b"%b\n").stream():
                    await loop.sock_sendall(connection, piece)

    async def _answer(self, line: bytes) -> Reply:
        if self.made >= (most := self._services.settings.sandbox.calls):
            self._remarks[f"It reached the limit of {most} tool calls for one run; later ones were refused."] = None
            return _refused(Code.RATE_LIMITED, f"one run may make {most} tool calls", "Use a tool that returns a list.")
        self.made += 1
        if len(line) > MAX_CALL_BYTES:
            return _refused(Code.INVALID_ARGS, f"a call's arguments are limited to {format_size(MAX_CALL_BYTES)}")
        try:
            asked = msgspec.json.decode(line, type=_CallFromCode)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return _refused(Code.INVALID_ARGS, "a call needs a tool's name, and arguments that JSON can hold")
        if asked.name in self._own_tools:
            return _refused(Code.PERMISSION_DENIED, "sandbox tools cannot be called from code", "Use Python itself.")
        self._under_way += 1
        return await asyncio.shield(self._background.start(self._submit(asked)))

    async def _submit(self, asked: _CallFromCode) -> Reply:
        outer, caller = self._call.request, self._call.caller
        # Without these scopes, no tool that calls others can lead back into the sandbox either.
        caller = replace(caller, scopes=frozenset(caller.scopes) - {RUN, FILES})
        reply = await self._services.submit(
            CallRequest(
                asked.name,
                asked.args,
                caller,
                asked.reason or outer.reason,
                trace_id=self._call.trace_id,
                conversation_id=outer.conversation_id,
                workspace=outer.workspace,
                parent_span_id=self._call.trail.span_id,
                full=True,
                context=outer.context,
                depth=outer.depth,
                outer=self._call.trail,
                spooled=True,
            )
        )
        self._under_way -= 1
        if reply.attachments:
            reply = replace(reply, notes=(*reply.notes, "Its attachments do not reach code; call the tool directly."))
        self._remark(asked.name, reply)
        return reply

    def _remark(self, name: str, reply: Reply) -> None:
        self._wrote |= reply.status in ("pending", "unknown") or (reply.status == "succeeded" and bool(reply.key))
        if reply.replayed:
            self._replays[name] += 1
        if not reply.replayed or self._replays[name] == 1:
            self._remarks |= dict.fromkeys(f"{name}: {note}" for note in reply.notes)
        if reply.status == "succeeded" and reply.error:
            self._remarks[f"{name} succeeded ({reply.error.code}): {reply.error.message}."] = None
        if reply.degraded:
            self.degraded = True
            self._remarks[f"{name} gave a degraded answer, from a fallback."] = None
        if reply.status in ("pending", "unknown") and reply.error:
            handle = (reply.data or {}).get("approval_id") or reply.key
            self._remarks[f"{name} is {reply.status} ({reply.error.code}); use check_call with id {handle}."] = None


def _refused(code: Code, message: str, suggestion: str = "") -> Reply:
    return Reply("failed", error=Problem(code, message, suggestion))
