"""One remote runner's WebSocket. When it ends, however it does, so do its runs and its sessions."""

import asyncio
import contextlib
import itertools
import socket
import struct
from functools import partial
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from reachbox.calls.envelope import Code, Problem
from reachbox.concurrency.tasks import Background, to_the_end
from reachbox.errors import BadRequest, Busy, ReachboxError, Unavailable
from reachbox.sandbox.remote import frames, tunnels
from reachbox.server import fragments
from reachbox.server.bodies import MAX_BYTES, SHORT
from reachbox.server.remote.call import PeerCall
from reachbox.server.remote.peer import RunnerPeer
from reachbox.server.remote.sessions import PeerSessions
from reachbox.server.requests import Visit
from reachbox.spool import IN_MEMORY, Contents
from reachbox.tools.sandbox import Sandbox
from reachbox.tools.sandbox.remote.link import error_for, fault_for
from reachbox.tools.sandbox.remote.options import most_allowed
from reachbox.units import MIB, format_size

MAX_CALLS, MAX_TUNNELS = 1024, 256  # at once, on one socket
_IN_MEMORY = 64 * MIB  # of one subject's short calls; more, and long ones, wait on disk
_GOING_AWAY = 1001
_CLOSE_S = 2


class PeerConnection:
    def __init__(self, websocket: WebSocket, visit: Visit, sandbox: Sandbox) -> None:
        self._websocket, self._sandbox, self._settings = websocket, sandbox, visit.reach.settings.sandbox
        self._peer = RunnerPeer(websocket, visit)
        self._sessions = PeerSessions(self._peer, sandbox.remote.sessions)
        self._calls: dict[int, PeerCall] = {}
        self._tunnels, self._tunnel_numbers = tunnels.CallerTunnels(self._peer.send), itertools.count(1)
        self._serving, self._draining = Background(), False
        self._uploaded = sandbox.remote.uploaded
        self._most = int(most_allowed(self._settings).memory) + MAX_BYTES  # files and stdin must fit in a run's memory

    async def serve(self) -> None:
        self._websocket.scope[fragments.ON_STOP] = self._drain
        hello = {"version": frames.VERSION, "limits": vars(self._settings.limits), "backend": self._backend()}
        hello["max_timeout"] = most_allowed(self._settings).timeout
        await self._peer.send_document(frames.HELLO, 0, hello)
        listening, watching = asyncio.create_task(self._listen()), asyncio.create_task(self._sessions.watch())
        try:
            ends: list[asyncio.Future[Any]] = [listening, watching, self._peer.hung_up]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._peer.hang_up("")
            listening.cancel()
            watching.cancel()
            await to_the_end(self._end(), then_cancel=True)

    def _drain(self) -> None:
        """The server is stopping. Calls under way may finish."""
        self._draining = True
        if not any(call.begun for call in self._calls.values()):
            self._peer.hang_up("the server is stopping")

    def _backend(self) -> str:
        return "auto" if self._peer.on_workers else self._sandbox.runtime.runner.backend

    async def _end(self) -> None:
        for number in [*self._calls]:
            self._drop(number)
        await self._tunnels.close()
        if reason := self._peer.hung_up.result():
            with contextlib.suppress(WebSocketDisconnect, RuntimeError, TimeoutError):
                await asyncio.wait_for(self._websocket.close(_GOING_AWAY, reason), _CLOSE_S)
        await self._serving.finish()
        await self._sessions.close()

    async def _listen(self) -> None:
        try:
            while (message := await self._websocket.receive())["type"] == "websocket.receive":
                if len(contents := message.pop(fragments.CONTENTS)) > frames.MAX_FRAME:
                    raise ValueError
                await self._hear(*frames.parsed(bytes(contents)))
        except (ValueError, struct.error):
            self._peer.hang_up("it sent what no remote runner of this version sends")

    async def _hear(self, kind: int, number: int, payload: bytes) -> None:
        if kind & ~frames.MORE == frames.CALL:
            await self._upload(number, payload, last=not kind & frames.MORE)
        elif kind in tunnels.KINDS:
            self._tunnels.hear(kind, number, payload)
        elif kind not in (frames.STOP, frames.DROP, frames.READ, frames.STDIN):
            raise ValueError
        elif not (call := self._calls.get(number)):
            return  # it has just ended
        elif kind == frames.STOP:
            call.stop()
        elif kind == frames.DROP:
            self._drop(number)
        elif kind == frames.READ:
            call.output.was_read(*frames.COUNT.unpack(payload))
        else:
            call.stdin.hear(payload)

    async def _upload(self, number: int, payload: bytes, *, last: bool) -> None:
        if not (call := self._calls.get(number)):
            if len(self._calls) >= 2 * MAX_CALLS:
                raise ValueError
            room = IN_MEMORY if self._uploaded[self._peer.subject] < _IN_MEMORY else SHORT
            call = self._calls[number] = PeerCall(self._peer, number, room, partial(self._open_tunnel, number))
        if call.begun:
            raise ValueError
        if call.upload and (error := self._refusal(call, len(payload))):
            self._release(call)
            await self._peer.send_document(frames.REPLY, number, error_for(fault_for(error, False).problem))
        if call.upload:
            call.upload.write(payload)
            call.size += len(payload)
            self._uploaded[self._peer.subject] += len(payload)
        if last and call.upload:
            call.begun = True
            self._serving.start(self._answer(number, call, call.upload.take()))
        elif last:
            del self._calls[number]

    def _refusal(self, call: PeerCall, more: int) -> ReachboxError | None:
        if self._draining:
            return Unavailable("the server is stopping, so nothing was run; call again")
        if len(self._calls) > MAX_CALLS and not call.size:
            return Busy(f"this runner has {MAX_CALLS:,} calls under way; wait for some to end")
        if call.size + more > self._most:
            return BadRequest(f"files and stdin take over {format_size(self._most)}, too much for a run on this server")
        room = max(self._most, int(self._settings.workspace_quota))
        if call.size + more > SHORT and self._uploaded[self._peer.subject] + more > room:
            return Busy(f"your runs under way hold {format_size(room)} of files on the server; wait for some to end")
        return None

    async def _answer(self, number: int, call: PeerCall, whole: Contents) -> None:
        try:
            answer = await call.serve(whole, self._sessions)
        except Exception as error:
            self._sandbox.services.alerts.send("server", f"a remote runner's call broke: {error!r}")
            answer = error_for(Problem(Code.INTERNAL_ERROR, "Reachbox failed, and the operator was alerted")), []
        finally:
            self._release(call)
        try:
            if answer:
                await self._peer.send_document(frames.REPLY, number, *answer)
        finally:
            del self._calls[number]
            if self._draining:
                self._drain()

    def _drop(self, number: int) -> None:
        if (call := self._calls[number]).begun:
            call.drop()
        else:
            self._release(self._calls.pop(number))

    def _release(self, call: PeerCall) -> None:
        self._uploaded[subject := self._peer.subject] -= call.size
        if not self._uploaded[subject]:
            del self._uploaded[subject]
        call.size, call.upload = 0, None

    def _open_tunnel(self, call_number: int, connection: socket.socket) -> None:
        if len(self._tunnels) >= MAX_TUNNELS or self._peer.hung_up.done():
            connection.close()
            return
        number = next(self._tunnel_numbers) % 2**32
        self._tunnels.add(number, connection, frames.frame(frames.TUNNEL_OPEN, number, frames.COUNT.pack(call_number)))
