"""What makes two writes the same call, and what makes them change the same thing."""

from dataclasses import dataclass
from typing import Any

from reachbox.calls.call import Call
from reachbox.calls.spec import SENT_KEY, Idempotency
from reachbox.calls.tool import Tool
from reachbox.calls.values import as_text, digest, fill_text, placeholders
from reachbox.calls.workspace import in_workspace


@dataclass(frozen=True)
class Intent:
    id: str | None  # equal for identical calls to one upstream; None for a call that is never a repeat
    unplaced_id: str | None  # what an entry that names no upstream has in its place
    resource: str | None
    evidence: str | None  # equal for writes that their `verify` read cannot tell apart

    @classmethod
    def of(cls, call: Call) -> "Intent":
        tool, same = call.tool, _sameness(call)
        placed = same and tool.upstream.id and digest(tool.upstream.id, same)
        return cls(placed or same, same, resource_of(tool, call.args), _evidence(tool, call.args))


def is_recorded(call: Call) -> bool:
    """Every write is, but for a built-in tool's that has no caller's key."""
    tool = call.tool
    return bool(tool.writes and tool.spec.idempotency and (call.request.idempotency_key or not tool.builtin))


def rule_of(call: Call) -> Idempotency:
    assert call.tool.spec.idempotency, "only a recorded call reaches the ledger"
    return call.tool.spec.idempotency


def goes_by_arguments(tool: Tool) -> bool:
    """Whether equal arguments are all that suggests a repeat, so that it may be a new write after all."""
    rule = tool.spec.idempotency
    return rule is not None and rule.mode == "key" and not rule.fields


def resource_of(tool: Tool, args: dict[str, Any]) -> str | None:
    names = placeholders(tool.resource)
    return digest(tool.upstream.id, [as_text(args.get(name)) for name in names]) if names else None


def resource_kind(tool: Tool) -> str | None:
    """Tells the order 7 from the customer 7: a path with its arguments left blank, or else their names."""
    if tool.resource and tool.resource.startswith("/"):
        return fill_text(tool.resource, {}, lambda _: "{}")
    return tool.resource


def _sameness(call: Call) -> str | None:
    name, alias, rule = call.tool.name, call.request.idempotency_key, rule_of(call)
    subject = in_workspace(call.private_to, call.caller.subject)
    if rule.mode == "key" and rule.fields:
        return digest(name, {field: call.args.get(field) for field in rule.fields})
    if rule.mode == "key":
        return digest(subject, name, call.args)
    return digest(subject, name, call.args, alias) if alias else None


def _evidence(tool: Tool, args: dict[str, Any]) -> str | None:
    verify = tool.spec.verify
    if not verify or SENT_KEY in (names := placeholders(verify.args)):
        return None
    return digest(tool.upstream.id, verify.model_dump(), [args.get(name) for name in names])
