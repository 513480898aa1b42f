"""The sessions that one connection has opened. They end with it, and it is told when one ends or falls asleep."""

import asyncio
import contextlib
import time
from dataclasses import dataclass
from typing import Any

from reachbox.calls.call import CallRequest
from reachbox.calls.caller import Caller
from reachbox.calls.envelope import Reply
from reachbox.errors import Busy
from reachbox.sandbox.remote import frames
from reachbox.server.errors import REFUSED
from reachbox.server.remote.peer import RunnerPeer
from reachbox.tools.sandbox.remote.link import error_for
from reachbox.tools.sandbox.remote.sessions import LEASE_S, MOST_OPEN, LeasedSessions
from reachbox.tools.sandbox.remote.specs import RUNNER

_LOOK_S = 0.1
_RENEW_S = LEASE_S / 3


@dataclass
class _Opened:
    caller: Caller
    named: dict[str, str]  # the arguments that name it
    told: tuple[str | None, bool] = None, False  # why it has ended, and whether it sleeps
    renewed_at: float = 0


class PeerSessions:
    def __init__(self, peer: RunnerPeer, here: LeasedSessions) -> None:
        self._peer, self._here = peer, here
        self._opened: dict[str, _Opened] = {}
        self._any = asyncio.Event()

    def note(self, request: CallRequest) -> None:
        """Before the call, since it may open a session and never say so."""
        args = request.args
        family = {"session": args["session"]} if "session" in args else {}
        for session_id in (args.get("id") if "open" in args else None, args.get("fork")):
            if isinstance(session_id, str) and len(session_id) <= 64 and session_id not in self._opened:
                if len(self._opened) >= 2 * MOST_OPEN:
                    raise Busy(f"this runner has {len(self._opened):,} sessions that it has not closed; close them")
                named = {"id": session_id, **family}
                self._opened[session_id] = _Opened(request.caller, named, renewed_at=time.monotonic())
                self._any.set()
        if args.get("action") == "close" and family:
            args["end_session"] = (
                sum(each.named.get("session") == args["session"] for each in self._opened.values()) < 2
            )

    def answered(self, request: CallRequest, data: dict[str, Any] | None) -> None:
        if data is not None and "id" in request.args:
            if request.args["action"] == "close":
                self._opened.pop(request.args["id"], None)
            elif opened := self._opened.get(request.args["id"]):
                opened.told = data["session"]["ended"], data["session"]["asleep"]

    async def watch(self) -> None:
        while await self._any.wait():
            await asyncio.sleep(_LOOK_S)
            with contextlib.suppress(*REFUSED):  # the database may be back at the next look
                await self._peer.check_key()
            await (asyncio.gather(*map(self._renew, self._due())) if self._peer.on_workers else self._look())
            if not self._opened:
                self._any.clear()

    async def close(self) -> None:
        await asyncio.gather(*(self._call(opened, "close") for opened in self._opened.values()))

    async def _look(self) -> None:
        for opened in [*self._opened.values()]:
            if leased := self._here.renew(opened.caller.subject, opened.named["id"]):
                await self._tell(opened, leased.state())

    def _due(self) -> list[_Opened]:
        return [each for each in self._opened.values() if time.monotonic() > each.renewed_at + _RENEW_S]

    async def _renew(self, opened: _Opened) -> None:
        opened.renewed_at = time.monotonic()
        reply = await self._call(opened, "keep")
        if not reply.error:
            await self._tell(opened, reply.data["session"])
        elif error_for(reply.error)["error"] != "SessionEnded":
            opened.renewed_at -= _RENEW_S * 0.9

    async def _tell(self, opened: _Opened, state: dict[str, Any]) -> None:
        if (now := (state["ended"], state["asleep"])) != opened.told:
            opened.told = now
            said = {"id": opened.named["id"], "ended": now[0], "asleep": now[1]}
            await self._peer.send_document(frames.SESSION, 0, said)

    async def _call(self, opened: _Opened, action: str) -> Reply:
        request = self._peer.request(RUNNER, {"action": action, **opened.named}, opened.caller)
        return await asyncio.shield(self._peer.relay.submit(request))
