"""Writes calls down whole but redacted, one JSON line each, so that they can be replayed without their upstream."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from reachbox.calls.audit.log import Audit, written
from reachbox.calls.audit.privacy import redactor_for
from reachbox.calls.call import CallRequest, Trail
from reachbox.calls.envelope import Code, Effect, Reply
from reachbox.calls.spec import CONTEXT, DeclaredTool, Sizes
from reachbox.calls.tool import Tool
from reachbox.errors import ConfigError
from reachbox.redaction.redactor import pseudonym

_REFUSALS = (Code.INVALID_ARGS, Code.PERMISSION_DENIED)  # which the catalogue decides, and no state


class RecordedAttempt(msgspec.Struct, omit_defaults=True):
    """What an upstream answered, or how it failed."""

    tool: str
    data: Any = None
    code: Code | None = None
    message: str = ""
    retryable: bool = False
    effect: Effect | None = None  # with a code but no effect, the answer was unreadable


class Recorded(msgspec.Struct):
    version: Literal[1]
    at: float
    trace_id: str
    tool: str
    tool_version: str
    subject: str
    actor: str | None
    scopes: list[str]
    conversation_id: str | None
    args: Any
    context: dict[str, Any]
    attempts: list[RecordedAttempt]
    outcome: dict[str, Any]  # this and `values` are what a replay compares
    values: dict[str, Any]
    masked: set[str]  # the names of fields that redaction altered


@contextlib.contextmanager
def recording(path: Path, audit: Audit) -> Iterator[None]:
    def write(request: CallRequest, trail: Trail, reply: Reply) -> None:
        if _can_be_replayed(trail, reply) and (made := recorded(request, trail, reply)):
            file.write(msgspec.json.encode(made) + b"\n")  # one write, so that processes can share the file

    with contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)))
        except OSError as error:
            raise ConfigError(f"cannot record calls in {path}: {error.strerror}; name another file") from None
        stack.enter_context(audit.observed(write))
        yield


def recorded(request: CallRequest, trail: Trail, reply: Reply) -> Recorded | None:
    """None for a built-in tool, which has no upstream."""
    if not (tool := trail.tool) or tool.builtin:
        return None
    request, caller = request.unwrapped(), request.caller
    bound: Any = next((detail for hop, _, detail in trail.hops if hop == "arguments"), {})
    redactor, masked = redactor_for(request, trail, [request.args, trail.hops]), set[str]()

    def safe(value: Any) -> Any:
        return redactor.whole(msgspec.json.decode(msgspec.json.encode(value, enc_hook=repr)), masked)

    sources = {name: source for name, source in tool.spec.bind.items() if name in bound and source.startswith(CONTEXT)}
    return Recorded(
        version=1,
        at=time.time(),
        trace_id=pseudonym(trail.trace_id),
        tool=tool.name,
        tool_version=tool.version,
        subject=pseudonym(caller.subject),
        actor=written(caller.actor),
        scopes=sorted(caller.scopes),
        conversation_id=written(request.conversation_id),
        args=safe(request.args),
        context={source.removeprefix(CONTEXT): safe({name: bound[name]})[name] for name, source in sources.items()},
        attempts=[msgspec.convert(each | safe(said), RecordedAttempt) for each, said in _attempts(tool, trail)],
        outcome=_outcome(tool, trail, reply),
        values=safe(_values(tool, trail, reply, bound)),
        masked=masked,
    )


def _can_be_replayed(trail: Trail, reply: Reply) -> bool:
    """Not if the ledger, a limit, a breaker or a verifying read had the last word: a replay has none of that state."""
    if trail.tool and trail.tool.place and trail.tool.place.location[0] == "connections":
        return False  # only its upstream can say what a mounted tool is
    if any(hop == "earlier" and detail["this_call_is"] != "new" for hop, _, detail in trail.hops):
        return False
    last = next((hop for hop, _, _ in reversed(trail.hops) if hop in ("response", "fault")), None)
    if last is None:
        return bool(reply.error and reply.error.code in _REFUSALS)
    return not (last == "fault" and reply.status == "succeeded" and not reply.degraded)


def _attempts(tool: Tool, trail: Trail) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each attempt in two parts: our own words, and the upstream's, which need redacting."""
    attempts: list[tuple[dict[str, Any], dict[str, Any]]] = []
    name, previous = tool.name, ""
    for hop, _, detail in trail.hops:
        if hop == "routed":
            name = detail
        elif hop == "response":
            attempts.append(({"tool": name}, {"data": detail}))
        elif hop == "unreadable" or (hop == "fault" and previous not in ("response", "unreadable")):
            # A fault straight after a response is the receipt's verdict, which a replay reaches by itself.
            if hop == "unreadable":
                attempts.pop()
            ours = {key: detail.get(key) for key in ("code", "retryable", "effect")}
            attempts.append(({"tool": name, **ours}, {"message": detail["message"]}))
        previous = previous if hop == "error_body" else hop
    return attempts


def _outcome(tool: Tool, trail: Trail, reply: Reply) -> dict[str, Any]:
    return {
        "status": reply.status,
        "code": reply.error and reply.error.code.value,
        "degraded": reply.degraded,
        "approved": any(hop == "approval" for hop, _, _ in trail.hops),
        "sizes": {name: getattr(tool.spec.result, name) for name in Sizes.model_fields},
    }


def _values(tool: Tool, trail: Trail, reply: Reply, bound: Any) -> dict[str, Any]:
    """The data is uncut: a cut leaves a random handle, and falls elsewhere in a redacted text."""
    data = reply.data if trail.result is None else trail.result
    return {
        "data": None if reply.status == "pending" else data,
        "arguments": bound,
        "request": tool.spec.request if isinstance(tool.spec, DeclaredTool) else None,
    }
