"""Which calls wait for a person, and what that person is told."""

from decimal import Decimal, InvalidOperation
from typing import Any

from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault, Problem, Reply
from reachbox.calls.inbox import Inbox
from reachbox.calls.values import digest, fill_text


class Approvals:
    def __init__(self, inbox: Inbox, lapse_s: float) -> None:
        self._inbox = inbox
        self._lapse_s = lapse_s

    async def wait(self, call: Call) -> Reply | None:
        """The reply of a call that must wait, else None."""
        if approved := call.request.approved:
            if approved.slot != _slot(call):
                raise Fault(Code.APPROVAL_REFUSED, "the tool or the arguments changed while it waited for approval")
            call.trail.note("approval", {"approval_id": approved.id, "approved_by": approved.by})
            return None
        if not (causes := _causes(call)):
            return None
        stated = fill_text(call.tool.spec.impact or call.tool.spec.summary, call.args)
        item_id = await self._inbox.ask(call, _slot(call), " ".join([stated.strip(), *causes]), self._lapse_s)
        return waiting(item_id)


def waiting(item_id: str) -> Reply:
    problem = Problem(Code.APPROVAL_REQUIRED, "nothing was done yet: this call waits for a person's approval")
    return Reply("pending", {"approval_id": item_id}, error=problem)


def _slot(call: Call) -> str:
    """Equal for identical calls, and for no others."""
    derived = call.tool.spec.idempotency and call.tool.spec.idempotency.mode == "key"
    alias = None if derived else call.request.idempotency_key
    return digest(call.caller.subject, call.caller.actor, call.tool.name, call.tool.version, call.args, alias)


def _causes(call: Call) -> list[str]:
    spec = call.tool.spec
    causes = [
        f"{name} is not within its threshold of {most:,.15g}."
        for name, most in spec.threshold.items()
        if not _within(call.args.get(name), most)
    ]
    if spec.effect == "external" and not spec.quota:
        causes.append("It acts outside the system.")
    if spec.effect == "write" and not spec.reversible:
        causes.append("It cannot be undone.")
    return causes


def _within(value: Any, most: float) -> bool:
    """An absent or unreadable amount is not: upstream, it may well mean all of it."""
    try:
        size = Decimal(len(value) if isinstance(value, list | dict) else str(value))
        return size.copy_abs() <= Decimal(str(most))
    except InvalidOperation:
        return False
