"""Makes each operation a call of a hidden tool, so that it passes the checks of any other call, and is audited."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from reachbox.calls.adapter import Builtin, Outcome
from reachbox.calls.call import Call, CallRequest, Submit
from reachbox.calls.caller import Caller, Forbidden, NotFound
from reachbox.calls.envelope import Code, Effect, Fault
from reachbox.calls.spec import Idempotency, ToolSpec
from reachbox.config.settings import Settings
from reachbox.errors import BadRequest, Busy, ReachboxError
from reachbox.store import StoreError
from reachbox.tools.e2b.errors import SandboxStopped, TooManySandboxes
from reachbox.tools.sandbox.specs import FILES, RUN

T = TypeVar("T")

MANAGE, INSPECT, RUN_CELL, COMMAND = "e2b_manage", "e2b_inspect", "e2b_run_code", "e2b_command"
READ_FILES, WRITE_FILES = "e2b_read_files", "e2b_write_files"

_TOOLS = {  # each one's summary, its scope, and whether it writes
    MANAGE: ("Creates, changes or ends an E2B sandbox.", RUN, True),
    INSPECT: ("Lists or describes E2B sandboxes, and what runs in them.", RUN, False),
    RUN_CELL: ("Runs code in an E2B sandbox, or changes its contexts.", RUN, True),
    COMMAND: ("Starts, feeds or stops a command in an E2B sandbox.", RUN, True),
    READ_FILES: ("Reads the files of an E2B sandbox.", FILES, False),
    WRITE_FILES: ("Changes the files of an E2B sandbox.", FILES, True),
}
_WAIT_S = 300
# The first that fits decides.
_CODES: dict[type[Exception], Code] = {
    Forbidden: Code.PERMISSION_DENIED,
    NotFound: Code.NOT_FOUND,
    FileNotFoundError: Code.NOT_FOUND,
    Busy: Code.RATE_LIMITED,
    TooManySandboxes: Code.RATE_LIMITED,
    SandboxStopped: Code.CANCELLED,
    BadRequest: Code.INVALID_ARGS,
    OSError: Code.INVALID_ARGS,
    ReachboxError: Code.UNAVAILABLE,
}


@dataclass(frozen=True)
class OperationLink:
    """A call's arguments describe its work, for the audit. The work itself streams, which JSON arguments cannot."""

    work: Callable[[], Awaitable[object]]


@dataclass(frozen=True)
class Requester:
    """One request's caller, and the ids that label its calls."""

    submit: Submit
    caller: Caller
    ids: Mapping[str, Any]

    async def perform(
        self,
        tool: str,
        args: Mapping[str, Any],
        work: Callable[[], Awaitable[T]],
        summary: Callable[[T], object] = lambda _: None,
    ) -> T:
        """Raises what ``work`` does, or a Fault if the pipeline refuses. The audit keeps only the ``summary``."""
        results: list[T] = []
        errors: list[Exception] = []

        async def noted() -> object:
            try:
                results.append(await work())
            except (ReachboxError, OSError, StoreError) as error:
                errors.append(error)
                raise _fault(error) from None
            return summary(results[0])

        given = {name: value for name, value in args.items() if value not in (None, {})}
        reply = await self.submit(
            CallRequest(tool, given, self.caller, full=True, link=OperationLink(noted), **self.ids)
        )
        if errors:
            raise errors.pop()
        if reply.error:
            raise Fault(reply.error.code, reply.error.message)
        return results.pop()


def is_write(tool: str) -> bool:
    return _TOOLS[tool][2]


def hidden_tools(settings: Settings) -> list[Builtin]:
    specs = [
        ToolSpec(
            name=name,
            summary=summary,
            avoid_when="You are a model.",
            effect="write" if writes else "read",
            reversible=writes,  # they reach only the caller's own sandboxes, so nobody is asked to approve
            idempotency=Idempotency(mode="caller") if writes else None,
            scopes=frozenset({scope}),
            timeout_s=settings.e2b.max_timeout + _WAIT_S,
            params_schema={"type": "object", "properties": {}, "additionalProperties": True},
            redact=frozenset({"envs"}),
        )
        for name, (summary, scope, writes) in _TOOLS.items()
    ]
    return [Builtin(spec, _send, "sandbox", listed=False, runs_code=spec.effect == "write") for spec in specs]


async def _send(call: Call) -> Outcome:
    if not isinstance(call.request.link, OperationLink):
        raise Fault(Code.PERMISSION_DENIED, "this tool is called only through E2B's protocol")
    return Outcome(await call.request.link.work(), shaped=True)


def _fault(error: Exception) -> Fault:
    if isinstance(error, StoreError):  # its own message may name the database
        return Fault(Code.UNAVAILABLE, "the database cannot be used now")
    code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
    return Fault(code, str(error), effect=Effect.UNKNOWN if isinstance(error, SandboxStopped) else Effect.REFUSED)
