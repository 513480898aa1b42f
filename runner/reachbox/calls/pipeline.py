"""The one line of stages that every call passes, through whichever door it came."""

import contextlib
from dataclasses import dataclass, replace
from typing import Protocol

from reachbox.calls import arguments, spans
from reachbox.calls.alerts import Alerts
from reachbox.calls.approvals import Approvals
from reachbox.calls.audit import Audit
from reachbox.calls.call import Call, Request, Trail
from reachbox.calls.context import Context
from reachbox.calls.envelope import Code, Fault, Problem, Reply
from reachbox.calls.finding import unwrapped
from reachbox.calls.gates import Gates
from reachbox.calls.hooks import Hooks
from reachbox.calls.ledger import key_of, unknown
from reachbox.calls.registry import Registry
from reachbox.calls.routing import Router
from reachbox.calls.shaping import Shaper
from reachbox.calls.streaks import Streaks
from reachbox.calls.writes import Writes, failure
from reachbox.store import StoreError


class Elsewhere(Protocol):
    """Takes the calls that run later or on another machine, where they pass this line again, whole."""

    def takes(self, call: Call) -> bool: ...

    async def accept(self, call: Call) -> Reply: ...


@dataclass(frozen=True)
class Pipeline:
    registry: Registry
    hooks: Hooks
    writes: Writes
    approvals: Approvals
    gates: Gates
    router: Router
    context: Context
    shaper: Shaper
    streaks: Streaks
    audit: Audit
    alerts: Alerts
    jobs: Elsewhere

    async def run(self, request: Request) -> Reply:
        """Always gives a reply, unless it is cancelled; either way the call is audited."""
        trail = Trail.of(request)
        span = spans.start(trail)
        reply = _CANCELLED
        try:
            reply = await self._admit(request, trail)
        finally:
            if reply is _CANCELLED and trail.tool and trail.tool.writes:
                reply = unknown("the caller cancelled the call")
            reply = replace(reply, trace_id=trail.trace_id, duration_ms=trail.elapsed_ms)
            spans.end(span, trail, reply)
            await self._audited(request, trail, reply)
        return reply

    async def _admit(self, request: Request, trail: Trail) -> Reply:
        try:
            arguments.check_request(request, trail)
            request = unwrapped(request)
            tool = trail.tool = arguments.find(self.registry.catalogue, request.name, request.caller)
            arguments.check_scopes(tool, request.caller)
        except Fault as fault:
            return Reply("failed", error=fault.problem)
        call = Call(request, tool, trail, {})
        try:
            if self.jobs.takes(call):
                return await self.jobs.accept(call)
            reply = await self._stages(call)
        except Fault as fault:
            reply = failure(call, fault)
        except Exception as error:
            reply = self._broken(call, error)
        return await self._conclude(call, reply)

    async def _stages(self, call: Call) -> Reply:
        call.context = await self.context.in_scope(call.request)
        await self.hooks.prepare(call, call.request.args)
        call.trail.note("arguments", call.args)
        call.key = key_of(call)
        if call.key and (earlier := await self.writes.earlier(call)):
            return earlier
        if waiting := await self.approvals.wait(call):
            return waiting
        if not call.key:
            return await self.shaper.reply(*await self.router.send(call))
        with await self.gates.enter(call):
            return await self.writes.perform(call, call.key)  # claim, execute, record, shape

    async def _conclude(self, call: Call, reply: Reply) -> Reply:
        if reply.status == "succeeded":
            self.streaks.succeeded(call)
            await self.context.remember(call, reply)
        if reply.status == "failed" and reply.error:
            with contextlib.suppress(StoreError):
                reply = replace(reply, error=await self.streaks.failed(call, reply.error))
        if reply.status in ("failed", "unknown"):
            await self.hooks.on_error(call, reply)
        return reply

    def _broken(self, call: Call, error: Exception) -> Reply:
        self.alerts.about(call, "pipeline", repr(error))
        if call.tool.writes and call.deadline:
            return replace(unknown("Reachbox failed after the call began"), key=call.key)
        if isinstance(error, StoreError):
            return Reply("failed", error=Problem(Code.UNAVAILABLE, "the call cannot be recorded now", retryable=True))
        return Reply("failed", error=Problem(Code.INTERNAL_ERROR, "Reachbox failed, and the operator was alerted"))

    async def _audited(self, request: Request, trail: Trail, reply: Reply) -> None:
        try:
            if trail.kept_elsewhere and trail.tool:  # workers have no /metrics, so it is counted here all the same
                self.audit.counts[trail.tool.name, reply.status, ""] += 1
                for observer in self.audit.observers:
                    observer(request, trail, reply)
            else:
                await self.audit.record(request, trail, reply)
        except Exception as error:
            self.alerts.send("audit", f"a call was not audited: {type(error).__name__}", trace_id=trail.trace_id)


_CANCELLED = Reply("failed", error=Problem(Code.CANCELLED, "the caller cancelled the call"))
