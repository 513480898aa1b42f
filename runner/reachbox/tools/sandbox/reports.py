"""What a model is told of a run."""

from itertools import islice
from typing import Any

from reachbox.calls.envelope import Code, Problem
from reachbox.config.limits import Limits
from reachbox.egress import change_notes
from reachbox.sandbox.advice import advice
from reachbox.sandbox.result import Result
from reachbox.tools.sandbox.delivery import Delivered
from reachbox.tools.workspaces import Conflict, OverQuota

_FREE_SPACE = "Delete files that you no longer need, or write less or compress it. Only the operator can add room."
_DENIED = "The allowlist refused a request. Do not try another way round; tell the user which host you need."
_IN_STEPS = "split the job over several calls, and keep its progress in files or a session"
_MORE_TIME = "If it cannot be split, tell the user that the operator can allow more time under sandbox.max_limits"


def report(result: Result) -> dict[str, Any]:
    """The fields that every reply has, then those that have something to say."""
    always = {name: getattr(result, name) for name in ("exit_code", "stdout", "stderr", "value")}
    denials = dict.fromkeys(str(record) for record in result.egress if not record.allowed)
    sometimes = {"limits_hit": list(result.limits_hit), "skipped": dict(result.skipped), "egress_denied": [*denials]}
    return {"status": result.status.value, **always, **{name: said for name, said in sometimes.items() if said}}


def notes(result: Result, limits: Limits, script: str | None, longest: float) -> list[str]:
    """``longest`` is the most seconds that a call may ask for."""
    remedies = _remedies(limits, longest) if result.limits_hit else None
    said = [f"{text[0].upper()}{text[1:]}." for text in advice(result, limits, remedies).values()]
    if not (result.stdout or result.stderr or result.value or result.displays):
        said.append("It printed nothing. Print whatever you want to see.")
    if any(not record.allowed for record in result.egress):
        said.append(_DENIED)
    said += [f"{note}." for note in change_notes(result.egress)[:10]]
    if script and script in f"{result.stdout}{result.value}" and script not in result.files:
        said.append(f"/work/{script} is this script itself, not a workspace file.")
    if script in result.skipped:
        said.append(f"/work/{script} is this script itself, so it was not saved. To make a {script}, use write_file.")
    if result.state_kept is False:
        said.append("The session's variables were lost.")
    return said


def _remedies(limits: Limits, longest: float) -> dict[str, str]:
    time = f", since no call may take longer: {_IN_STEPS}. {_MORE_TIME}"
    if longest > limits.timeout:
        time = f", or call again with a `timeout` of up to {longest:g}"
    return {"time": time, "memory": ", since only the operator can raise that limit"}


def not_saved(error: Exception) -> Problem:
    if isinstance(error, OverQuota):
        return Problem(Code.RESULT_TOO_LARGE, str(error), _FREE_SPACE)
    return Problem(Code.CONFLICT if isinstance(error, Conflict) else Code.UNAVAILABLE, str(error))


def delivered(*parts: Delivered | None) -> tuple[dict[str, Any], list[str]]:
    """What a reply says of the out folder: its fields, and its notes."""
    made = [part for part in parts if part]
    kept = {path: other for part in made for path, other in part.kept.items()}
    refused = {name: why for part in made for name, why in part.refused.items()}
    fields = {"saved_to": [path for part in made for path in part.saved], "kept_as": kept, "not_saved_to_host": refused}
    said = [
        f"{path} was the user's own, or had been changed there. That version is kept as {other}; tell them."
        for path, other in islice(kept.items(), 5)
    ]
    said += ["The files in not_saved_to_host did not reach the user, who may see older ones."] * bool(refused)
    return {name: value for name, value in fields.items() if value}, said
