"""The stages that only a recorded write passes, and what any call that goes wrong is said to have done."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable
from dataclasses import dataclass, replace

from reachbox.calls.adapter import AlertSender
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Effect, Fault, Problem, Reply
from reachbox.calls.ledger.claims import Claim, Claims
from reachbox.calls.ledger.entries import Ledger, unknown
from reachbox.calls.ledger.intents import Intent, rule_of
from reachbox.calls.ledger.repeats import Repeat
from reachbox.calls.ledger.verify import Verifier
from reachbox.calls.results.shape import Shaper
from reachbox.calls.stages.routing import Answer, Router
from reachbox.concurrency.tasks import to_the_end
from reachbox.store import StoreError

CANCELLED = Reply("failed", error=Problem(Code.CANCELLED, "the caller cancelled the call"))
_CUT_SHORT = Problem(
    Code.CANCELLED, "the call was cancelled after it began, and may have had an effect", Code.OUTCOME_UNKNOWN.advice
)


@dataclass(frozen=True, kw_only=True)
class Writes:
    ledger: Ledger
    claims: Claims
    router: Router
    shaper: Shaper
    verifier: Verifier
    alerts: AlertSender

    async def earlier(self, call: Call, intent: Intent) -> Repeat | None:
        """How the call stands to an identical one, whose outcome is first verified if it is unknown."""
        repeat = await self.claims.look_up(call, intent)
        if repeat and repeat.earlier.state == "unknown":
            entry = await self.verifier.refresh(repeat.earlier)
            repeat = (
                replace(repeat, earlier=entry) if entry.state == "unknown" else await self.claims.look_up(call, intent)
            )
        if repeat:
            call.trail.note("earlier", {"key": repeat.earlier.key, "this_call_is": repeat.kind, "why": repeat.why})
            if repeat.kind == "same" and repeat.earlier.subject == call.caller.subject:
                return replace(repeat, earlier=await self.ledger.opened(repeat.earlier))
        return repeat

    async def perform(self, call: Call, intent: Intent) -> Reply | None:
        """Claims the write, sends it and records its outcome. None if an identical call claimed it first."""
        claiming = asyncio.ensure_future(self.claims.claim(call, intent))
        try:
            if not (claim := await to_the_end(claiming, then_cancel=True)):
                return None
            call.key, call.sent_key = claim.key, claim.sent_key
            call.trail.note("key", claim.key)
            answer = await self.router.send(call, functools.partial(self._renew, claim))
        except (Exception, asyncio.CancelledError) as error:
            if claiming.cancelled() or claiming.exception() or not (claim := claiming.result()):
                raise
            reply = await to_the_end(self._failed(call, claim, self.failure(call, error)), then_cancel=True)
            if isinstance(error, asyncio.CancelledError):
                raise
            return await self._verified(claim, reply) if reply.status == "unknown" else reply
        return await to_the_end(self._succeeded(call, claim, answer), then_cancel=True)

    def failure(self, call: Call, error: BaseException) -> Reply:
        """What a call that ends in this error is told, and recorded as."""
        if isinstance(error, asyncio.CancelledError):
            return Reply("unknown", error=_CUT_SHORT) if call.trail.may_have_acted else CANCELLED
        if isinstance(error, Fault):
            if call.tool.writes and error.effect == Effect.UNKNOWN:
                return unknown(f"{error.problem.message}; the call may have taken effect")
            return Reply("failed", error=error.problem)
        self.alerts.about(call, "pipeline", repr(error))
        if call.tool.writes and call.deadline:
            return replace(unknown("Reachbox failed after the call began"), key=call.key)
        if isinstance(error, StoreError) and error.in_doubt and call.trail.may_have_acted:
            return unknown("the database was lost while the call was being queued, so it may yet be made")
        if isinstance(error, StoreError):
            return Reply("failed", error=Problem(Code.UNAVAILABLE, "the call cannot be recorded now", retryable=True))
        return Reply("failed", error=Problem(Code.INTERNAL_ERROR, "Reachbox failed, and the operator was alerted"))

    async def _succeeded(self, call: Call, claim: Claim, answer: Answer) -> Reply:
        await self._recorded(call, self.claims.finish(claim, "succeeded"))
        reply = call.trail.outcome = replace(await self.shaper.reply(*answer), key=claim.key)
        await self._recorded(call, self.ledger.keep(claim.key, reply, rule_of(call).window))
        return reply

    async def _failed(self, call: Call, claim: Claim, reply: Reply) -> Reply:
        await self._recorded(call, self.claims.finish(claim, reply.status, reply))
        call.trail.outcome = replace(reply, key=claim.key)
        return call.trail.outcome

    async def _verified(self, claim: Claim, reply: Reply) -> Reply:
        with contextlib.suppress(StoreError):
            if entry := await self.ledger.get(claim.key):
                entry = await self.verifier.refresh(entry)
                if entry.settled_by:
                    return replace(entry.as_reply(), replayed=False)
                if entry.finding and reply.error:
                    return replace(unknown(f"{reply.error.message}; {entry.finding}"), key=claim.key)
        return reply

    async def _renew(self, claim: Claim, seconds: float) -> bool:
        try:
            return await self.claims.renew(claim, seconds)
        except StoreError:
            return False

    async def _recorded(self, call: Call, recording: Awaitable[bool | None]) -> None:
        """An outcome that cannot be recorded is still told. Its claim lapses to unknown, and so goes on blocking."""
        try:
            if await recording is False:
                self.alerts.about(
                    call, "ledger", f"{call.key} was settled wrongly before its own answer came; check it"
                )
        except StoreError as error:
            self.alerts.about(call, "ledger", f"the outcome of {call.key} was not recorded: {error}")
