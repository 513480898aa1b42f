"""Runs a cell whose code calls functions on the host. They run on the caller's thread, in time of their own."""

import asyncio
import builtins
import io
import queue
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple, Unpack, cast

from reachbox.errors import BadRequest, Busy
from reachbox.integrations.guest.agent import MAX_PIECES
from reachbox.integrations.guest.messages import pack
from reachbox.integrations.guest.values import ValueEncoder, decode, fields_of
from reachbox.integrations.inbox import MessageInbox
from reachbox.sandbox.blocking import Session, Stream
from reachbox.sandbox.request import CellOptions
from reachbox.sandbox.result import Result, Status

SECONDS_FOR_A_SLOT = 60.0  # inside a tool, since every slot may be held by a cell that waits for such a tool
SHARED_SESSION = "a managed agent needs a session of its own, since its manager's is busy while it works"
_STARTED = object()


class HostObjects:
    """Encodes values for a container. One of a type that cannot be sent stays here, and the container gets a handle."""

    def __init__(self) -> None:
        self._kept: list[object] = []
        self._handles: dict[int, int] = {}  # by each object's id
        self._open: set[int] = set()  # whose fields are being encoded, and may lead back to it

    def encode(self, value: object) -> tuple[object, list[bytes]]:
        encoder = ValueEncoder(self._other)
        return encoder.encode(value), encoder.pieces

    def decode(self, form: object, pieces: list[bytes]) -> Any:
        return decode(form, pieces, {"handle": lambda number: self._kept[int.__index__(number)]})

    def _other(self, encoder: ValueEncoder, value: Any) -> object:
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return {"namedtuple": [type(value).__name__, encoder.encode(value._asdict())]}
        if (number := self._handles.setdefault(id(value), len(self._kept))) == len(self._kept):
            self._kept.append(value)
        if number in self._open:
            return {"handle": [number, type(value).__name__, "...", encoder.encode({})]}
        self._open.add(number)
        try:
            return {"handle": [number, type(value).__name__, str(value), encoder.encode(fields_of(value) or {})]}
        finally:
            self._open.discard(number)


class _ToolRequest(NamedTuple):
    head: Any
    pieces: list[bytes]
    answer: Future[bytes]


class _StartSignal(io.RawIOBase):
    """An empty standard input. It is first read when the cell leaves the queue, from when its time counts."""

    def __init__(self, events: "queue.SimpleQueue[object]") -> None:
        self._events = events

    def readinto(self, buffer: object) -> int:
        self._events.put(_STARTED)
        return 0


class _SessionsInTools(threading.local):
    sessions: tuple[Session, ...] = ()  # whose cells wait for this thread


class CellWithTools:
    _waiting = _SessionsInTools()

    def __init__(self, session: Session, tools: Mapping[str, Callable[..., Any]], objects: HostObjects) -> None:
        self._session, self._tools, self._objects = session, tools, objects
        self._events: queue.SimpleQueue[object] = queue.SimpleQueue()

    def run(self, code: str, *, timed: bool = True, **options: Unpack[CellOptions]) -> Result:
        """A cell that is not ``timed`` may take as long as the session lets any."""
        if self._session in self._waiting.sessions:
            raise BadRequest(SHARED_SESSION)
        inbox, stdin = MessageInbox(self._ask, MAX_PIECES), cast(BinaryIO, _StartSignal(self._events))
        options.setdefault("timeout", self._session.max_timeout)
        options |= {"on_call": inbox, "stdin": stdin}
        stream = self._session.stream(code, **options)
        threading.Thread(target=self._read, args=[stream], name="reachbox-cell", daemon=True).start()
        outer = self._waiting.sessions
        self._waiting.sessions = (*outer, self._session)
        try:
            return self._serve(stream, timed, SECONDS_FOR_A_SLOT if outer else None)
        except BaseException:
            stream.cancel()
            raise
        finally:
            self._waiting.sessions = outer
            inbox.close()

    def _read(self, stream: Stream) -> None:
        try:
            for event in stream:
                if isinstance(event, Result):
                    self._events.put(event)
        except BaseException as error:
            self._events.put(error)

    async def _ask(self, head: Any, pieces: list[bytes]) -> bytes:
        self._events.put(asked := _ToolRequest(head, pieces, Future()))
        return await asyncio.wrap_future(asked.answer)

    def _serve(self, stream: Stream, timed: bool, seconds_to_start: float | None) -> Result:
        left, started, timed_out = seconds_to_start, False, False
        while True:
            began = time.monotonic()
            try:
                if left is not None and left <= 0:
                    raise queue.Empty
                event = self._events.get(timeout=left)
            except queue.Empty:
                if not started:
                    raise Busy("busy: the runner has no slot for this agent; raise its concurrency") from None
                stream.cancel()
                left, timed_out = None, True
                continue
            if isinstance(event, BaseException):
                raise event
            if isinstance(event, Result):
                return (
                    replace(event, status=Status.TIMEOUT) if timed_out and event.status == Status.CANCELLED else event
                )
            if not started:
                left, started = float(self._session.limits.timeout) if timed else None, True
            elif left is not None:
                left -= time.monotonic() - began
            if isinstance(event, _ToolRequest) and not timed_out and event.answer.set_running_or_notify_cancel():
                event.answer.set_result(self._answer(event))

    def _answer(self, asked: _ToolRequest) -> bytes:
        try:
            name, form = asked.head
            if name not in self._tools:
                raise NameError(f"this agent has no tool {name!r:.80}")
            arguments, options = self._objects.decode(form, asked.pieces)
            form, pieces = self._objects.encode(self._tools[name](*arguments, **options))
            return pack([None, form], pieces)
        except Exception as error:
            return pack([[type(error).__name__, _built_in_base(error)], str(error)])


def _built_in_base(error: Exception) -> str:
    """The nearest that can be made from a message alone, so that code can catch it."""
    names: list[str] = [base.__name__ for base in type(error).__mro__ if base.__module__ == "builtins"]
    return next(name for name in names if hasattr(builtins, name) and "Unicode" not in name and "Group" not in name)
