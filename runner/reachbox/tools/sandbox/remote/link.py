"""What passes between a remote runner's connection and its tool, apart from a call's JSON."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

from reachbox import errors
from reachbox.calls.envelope import Code, Effect, Fault, Problem
from reachbox.errors import BadRequest, Busy, ReachboxError, SnapshotFailed
from reachbox.sandbox.request import OnCall
from reachbox.sandbox.result import Display, Output
from reachbox.snapshots import SnapshotNotFound
from reachbox.spool import Contents

# The errors that a reply's code does not tell apart. Its message begins with their name.
_NAMED = {
    "SnapshotRefused": Code.CONFLICT,
    "SessionEnded": Code.CONFLICT,
    "SnapshotFailed": Code.UNAVAILABLE,
    "ContainerLost": Code.UNAVAILABLE,
}
_STATE_LOST = " (the session has lost its variables)"
_BY_CODE = {
    Code.INVALID_ARGS: "BadRequest",
    Code.NOT_FOUND: "BadRequest",
    Code.PERMISSION_DENIED: "BadRequest",
    Code.RATE_LIMITED: "Busy",
    Code.OUTCOME_UNKNOWN: "ContainerLost",
    Code.INTERNAL_ERROR: "ReachboxError",
}


@dataclass
class RunnerLink:
    """A call that runs on a worker has none."""

    body: Contents = b""  # its standard input and its files, end to end
    emit: Callable[[Output | Display, str], Awaitable[None]] | None = None  # is also given the run's id
    stdin: BinaryIO | None = None
    on_call: OnCall | None = None
    stop: Callable[[], None] | None = None  # the tool sets it, once the run can be stopped and still give a result


def fault_for(error: ReachboxError, may_have_acted: bool) -> Fault:
    for name, code in _NAMED.items():
        if isinstance(error, getattr(errors, name)):
            lost = _STATE_LOST * (isinstance(error, SnapshotFailed) and not error.state_kept)
            effect = Effect.UNKNOWN if may_have_acted and name == "ContainerLost" else Effect.REFUSED
            return Fault(code, f"{name}: {error}{lost}", effect=effect)
    if isinstance(error, BadRequest):
        return Fault(Code.NOT_FOUND if isinstance(error, SnapshotNotFound) else Code.INVALID_ARGS, str(error))
    return Fault(Code.RATE_LIMITED if isinstance(error, Busy) else Code.UNAVAILABLE, str(error), transient=True)


def error_for(problem: Problem) -> dict[str, Any]:
    """The runner's error that a call's problem stands for."""
    name, _, message = problem.message.partition(": ")
    if name not in _NAMED or problem.code not in (_NAMED[name], Code.OUTCOME_UNKNOWN):
        name, message = _BY_CODE.get(problem.code, "Unavailable"), problem.message
    return {
        "error": name,
        "message": message.removesuffix(_STATE_LOST),
        "state_kept": not message.endswith(_STATE_LOST),
    }
