"""A session whose container is on a server. It lasts no longer than the connection on which it began."""

import asyncio
import contextlib
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Unpack

from reachbox.config.limits import Limits
from reachbox.errors import BadRequest, ContainerLost, ReachboxError, SessionEnded, SnapshotRefused
from reachbox.sandbox.remote import messages
from reachbox.sandbox.remote.calls import RemoteCalls
from reachbox.sandbox.remote.connection import Answer, RemoteCall, RunnerConnection
from reachbox.sandbox.remote.snapshot import RemoteSnapshot, by_id
from reachbox.sandbox.request import CellOptions, ContainerOptions, RunRequest
from reachbox.sandbox.result import Result
from reachbox.sandbox.stream import AsyncStream

_GONE, _START_AGAIN = "this session has ended, and its state is gone: ", "; start a new one"


class RemoteSession(AbstractAsyncContextManager["RemoteSession"]):
    """It has the methods of ``AsyncSession``."""

    def __init__(self, calls: RemoteCalls, subject: str, opening: dict[str, Any] | None, family: str = "") -> None:
        self._calls, self._subject = calls, subject
        self._opening = opening  # what the server is to open it with, until that has said that it did
        self._limits: Mapping[str, Any] | None = (opening or {}).get("limits")
        self._id = os.urandom(16).hex()
        self._family = family or self._id  # it and its forks, which a cluster keeps on one worker
        self._connection: RunnerConnection | None = None
        self._turn = asyncio.Lock()
        self._pending: set[RemoteCall] = set()
        self._closing: asyncio.Task[None] | None = None
        self.ended: str | None = None
        self.asleep = False
        self.not_restored: Mapping[str, str] = {}

    @classmethod
    def open(
        cls, calls: RemoteCalls, limits: Limits | None, idle: float | None, sleep: bool, options: ContainerOptions
    ) -> "RemoteSession":
        if idle is not None and not idle > 0:
            raise BadRequest(f"idle_timeout must be above 0, not {idle!r}")
        request = RunRequest("", messages.ANY_LIMITS, **by_id(options))
        opening = _container_fields(request, options, limits) | {"sleep": bool(sleep)}
        if idle is not None:
            opening["idle_timeout"] = None if idle == math.inf else idle
        return cls(calls, request.subject, opening)

    @property
    def limits(self) -> Limits:
        """They are known once a cell has run."""
        if self._limits:
            return Limits(**self._limits)
        return self._calls.hello.limits if self._calls.hello else Limits()

    @property
    def max_timeout(self) -> float:
        return self._calls.hello.max_timeout if self._calls.hello else self.limits.timeout

    async def run(self, code: str | bytes, *, remove: Sequence[str] = (), **options: Unpack[CellOptions]) -> Result:
        return await self._run(self._cell("cell", code, remove, options))

    def stream(self, code: str | bytes, *, remove: Sequence[str] = (), **options: Unpack[CellOptions]) -> AsyncStream:
        return AsyncStream(self._cell("cell", code, remove, options), self._run, self._calls.cancel)

    async def start(self, *, remove: Sequence[str] = (), **options: Unpack[CellOptions]) -> Result:
        return await self._run(self._cell("start", "", remove, options))

    async def snapshot(self, *, timeout: float | str | None = None) -> RemoteSnapshot:
        more = {} if timeout is None else {"timeout": Limits(timeout=timeout).timeout}  # type: ignore[arg-type]
        said, _ = await self._calls.ask(self._call("save", **more), self._in_turn)
        return RemoteSnapshot(self._calls, said["snapshot"])

    async def fork(self, **options: Unpack[ContainerOptions]) -> "RemoteSession":
        if options.get("snapshot") or options.get("subject", self._subject) != self._subject:
            raise BadRequest("a fork is of the same subject as its session, and starts from no other snapshot")
        given = _container_fields(RunRequest("", messages.ANY_LIMITS, **options), options, None)
        child = RemoteSession(self._calls, self._subject, None, self._family)
        try:
            said, _ = await self._calls.ask(self._call("fork", fork=child._id, **given), self._in_turn)
        except BaseException:
            child._connection = self._connection  # the server may have made it all the same
            child._close_soon()
            raise
        child._attach(self._connection)
        child._update(said["fork"])
        return child

    async def close(self) -> None:
        self.ended, self.asleep = self.ended or "it was closed", False
        self._stop_waiting_for_readers()
        for call in [*self._pending]:
            self._calls.cancel(call)
        await asyncio.shield(self._close_soon())

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _call(self, action: str, **args: Any) -> RemoteCall:
        return RemoteCall({"action": action, "id": self._id, "session": self._family, **args}, self._subject)

    def _cell(self, action: str, code: str | bytes, remove: Sequence[str], options: CellOptions) -> RemoteCall:
        if "snapshot" in options:
            raise BadRequest("a cell cannot load a snapshot; open a session from it with runner.session(snapshot=...)")
        if misplaced := options.keys() & ContainerOptions.__annotations__:
            raise BadRequest(f"a cell cannot set {min(misplaced)}; pass it to runner.session")
        request = RunRequest(code, messages.ANY_LIMITS, remove=remove, **options)
        fields, body = messages.script_fields(request)
        call = self._call(action, **fields)
        call.request, call.body = request, body
        return call

    async def _run(self, call: RemoteCall) -> Result:
        return await self._calls.run(call, self._in_turn)

    async def _in_turn(self, call: RemoteCall) -> Answer | None:
        """The server could get a short cell before a long one that was asked for first."""
        self._stop_waiting_for_readers()  # whoever waits for this call may be the reader of an earlier one
        self._pending.add(call)
        try:
            async with self._turn:
                return await self._send(call)
        finally:
            self._pending.remove(call)

    async def _send(self, call: RemoteCall) -> Answer | None:
        if not (self._connection or self.ended):
            connection = await self._calls.connection()
            if not self.ended:
                self._attach(connection)
        if self.ended or not self._connection:
            raise SessionEnded(f"{_GONE}{self.ended}{_START_AGAIN}")
        if call.request and "snapshot" not in (self._opening or ()):
            messages.check_fit(call.request, self.limits)
        if self._opening is not None:
            call.args["open"] = self._opening
        try:
            answer = await self._connection.ask(call)
        except (ContainerLost, SessionEnded, SnapshotRefused) as error:
            if call.args["action"] != "fork" or isinstance(error, SessionEnded):  # else it may be the copy's
                self._update({"ended": str(error).removeprefix(_GONE).removesuffix(_START_AGAIN), "asleep": False})
            raise
        if answer:
            self._opening = None
            self._update(answer[0]["session"])
        return answer

    def _attach(self, connection: RunnerConnection | None) -> None:
        assert connection
        self._connection, connection.sessions[self._id] = connection, self._update
        if connection.lost:
            connection.end_sessions(f"the connection to {connection.url} was lost")

    def _update(self, state: Mapping[str, Any]) -> None:
        self.ended = self.ended or state["ended"]
        self.asleep = state["asleep"] and not self.ended
        self.not_restored = state.get("not_restored", self.not_restored)
        self._limits = state.get("limits", self._limits)
        if self.ended:
            self._close_soon()

    def _stop_waiting_for_readers(self) -> None:
        for events in filter(None, (call.events for call in self._pending)):
            events.stop_waiting()

    def _close_soon(self) -> asyncio.Task[None]:
        self._closing = self._closing or self._calls.background.start(self._close())
        return self._closing

    async def _close(self) -> None:
        if connection := self._connection:
            connection.sessions.pop(self._id, None)
            with contextlib.suppress(ReachboxError):  # the server ends it with the connection
                async with self._turn:
                    await connection.ask(self._call("close"))


def _container_fields(request: RunRequest, options: ContainerOptions, limits: Limits | None) -> dict[str, Any]:
    if misplaced := options.keys() - ContainerOptions.__annotations__:
        raise BadRequest(f"a session cannot set {min(misplaced)}; pass it to a cell")
    return messages.container_fields(request, limits)
