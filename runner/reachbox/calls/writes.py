"""The stages that only a recorded write passes: ledger look-up, claim, and recording the outcome."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable
from dataclasses import replace

from reachbox.calls.alerts import Alerts
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Effect, Fault, Reply
from reachbox.calls.ledger import Claim, Entry, Ledger, unknown
from reachbox.calls.routing import Answer, Router
from reachbox.calls.shaping import Shaper
from reachbox.calls.verifying import Verifier
from reachbox.store import StoreError


class Writes:
    def __init__(self, ledger: Ledger, router: Router, shaper: Shaper, verifier: Verifier, alerts: Alerts) -> None:
        self._ledger = ledger
        self._router = router
        self._shaper = shaper
        self._verifier = verifier
        self._alerts = alerts

    async def earlier(self, call: Call) -> Reply | None:
        """The reply that an earlier, identical call decides, if there was one."""
        call.trail.note("key", call.key)
        entry = await self._ledger.look_up(call)
        if entry:
            entry = await self._verifier.refresh(entry)
        return _repeated(call, entry) if entry and entry.state != "failed" else None

    async def perform(self, call: Call, key: str) -> Reply:
        claim = await self._ledger.claim(call, key)
        if isinstance(claim, Entry):
            return _repeated(call, claim)
        call.sent_key = claim.sent_key
        # Each ending is shielded: once the upstream has had its say, a caller that hangs up must not lose it.
        try:
            answer = await self._router.send(call, functools.partial(self._renew, claim))
        except Fault as fault:
            reply = await asyncio.shield(self._failed(call, claim, failure(call, fault)))
            return await self._verified(claim, reply) if reply.status == "unknown" else reply
        except asyncio.CancelledError:
            await asyncio.shield(self._failed(call, claim, unknown("the call was cancelled after it began")))
            raise
        return await asyncio.shield(self._succeeded(call, claim, answer))

    async def _succeeded(self, call: Call, claim: Claim, answer: Answer) -> Reply:
        await self._recorded(call, self._ledger.finish(claim, "succeeded"))
        reply = replace(await self._shaper.reply(*answer), key=claim.key)
        await self._recorded(call, self._ledger.keep(claim, reply))
        return reply

    async def _failed(self, call: Call, claim: Claim, reply: Reply) -> Reply:
        await self._recorded(call, self._ledger.finish(claim, reply.status, reply))
        return replace(reply, key=claim.key)

    async def _verified(self, claim: Claim, reply: Reply) -> Reply:
        with contextlib.suppress(StoreError):
            entry = await self._ledger.get(claim.key)
            if entry and entry.attempt == claim.attempt and (entry := await self._verifier.refresh(entry)).settled_by:
                return replace(entry.as_reply(), replayed=False)
        return reply

    async def _renew(self, claim: Claim, seconds: float) -> bool:
        try:
            return await self._ledger.renew(claim, seconds)
        except StoreError:
            return False

    async def _recorded(self, call: Call, recording: Awaitable[bool | None]) -> None:
        """An outcome that cannot be recorded is still told. Its claim lapses to unknown, and so goes on blocking."""
        try:
            if await recording is False:
                self._alerts.about(call, "ledger", f"{call.key} was settled before its own answer came; check it")
        except StoreError as error:
            self._alerts.about(call, "ledger", f"the outcome of {call.key} was not recorded: {error}")


def failure(call: Call, fault: Fault) -> Reply:
    if call.tool.writes and fault.effect == Effect.UNKNOWN:
        return unknown(f"{fault.problem.message}; the call may have taken effect")
    return Reply("failed", error=fault.problem)


def _repeated(call: Call, entry: Entry) -> Reply:
    if entry.subject != call.caller.subject:
        raise Fault(Code.DUPLICATE, "another caller has already made this call")
    return entry.as_reply()
