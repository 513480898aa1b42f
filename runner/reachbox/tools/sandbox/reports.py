"""What a model is told: of the sandbox before a run, and of the run afterwards."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from reachbox.calls.envelope import Attachment, Code, Problem
from reachbox.config.limits import Limits
from reachbox.config.settings import SandboxSettings
from reachbox.egress import change_notes
from reachbox.sandbox.advice import advice
from reachbox.sandbox.result import Result
from reachbox.tools.sandbox.delivery import Delivered
from reachbox.tools.workspaces import Conflict, OverQuota
from reachbox.units import MIB, format_size

PACKAGES = "pandas, numpy, matplotlib, seaborn, scipy, scikit-learn, pyarrow, openpyxl, xlrd, pillow, requests, httpx"
MAX_FIGURES, MAX_FIGURE_BYTES = 10, 3 * MIB  # model APIs refuse much more
_FREE_SPACE = "Delete files that you no longer need, or keep scratch files in /tmp."
_IMAGES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}


def surroundings(settings: SandboxSettings, hosts: Sequence[str], *, data: bool, out: bool) -> str:
    limits, own = settings.limits, settings.requirements or settings.image
    lines = [
        f"Packages: {'chosen by the operator; importlib.metadata lists them' if own else PACKAGES}. There is no pip.",
        f"Limits: {limits.timeout:g} s, {limits.describe('memory')} of memory, {limits.cpus:g} CPU.",
        f"The working folder, /work, is your workspace: its files last between calls, up to "
        f"{format_size(int(settings.workspace_quota))}. Variables last only in a session.",
        "The user's files are in /data, read-only." * data,
        "Files that you write in /work are also delivered to the user." * out,
        f"Network: only {', '.join(hosts)}." if hosts else "There is no network.",
        "Call your other tools in code with `from reach import tools; rows = tools.tool_name(arg=...)`: "
        f"it returns the whole data, uncut, or raises. At most {settings.calls} calls a run." * bool(settings.calls),
    ]
    return "\n".join(filter(None, lines))


def report(result: Result) -> dict[str, Any]:
    """The fields that every reply has, then those that have something to say."""
    always = {name: getattr(result, name) for name in ("exit_code", "stdout", "stderr", "value")}
    denials = dict.fromkeys(str(record) for record in result.egress if not record.allowed)
    sometimes = {"limits_hit": list(result.limits_hit), "skipped": dict(result.skipped), "egress_denied": [*denials]}
    return {"status": result.status.value, **always, **{name: said for name, said in sometimes.items() if said}}


def notes(result: Result, limits: Limits, script: str | None) -> list[str]:
    said = [f"{text[0].upper()}{text[1:]}." for text in advice(result, limits).values()]
    if not (result.stdout or result.stderr or result.value or result.displays):
        said.append("It printed nothing. Print whatever you want to see.")
    if any(not record.allowed for record in result.egress):
        said.append("The allowlist refused a request. Do not try another way round; tell the user which host you need.")
    said += [f"{note}." for note in change_notes(result.egress)[:10]]
    if script and script in f"{result.stdout}{result.value}" and script not in result.files:
        said.append(f"/work/{script} is this script itself, not a workspace file.")
    if script in result.skipped:
        said.append(f"/work/{script} is this script itself, so it was not saved. To make a {script}, use write_file.")
    if result.state_kept is False:
        said.append("The session's variables were lost.")
    return said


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


def figures(result: Result, saved: Mapping[str, bytes]) -> list[Attachment]:
    """The figures that were shown or, if none was, the images that were saved."""
    shown = (display.data for display in result.displays if display.mime == "image/png")
    named = {f"figure-{result.run_id[:6]}-{number}.png": data for number, data in enumerate(shown, 1)}
    return [
        Attachment(mime, data, name)
        for name, data in (named or saved).items()
        for signature, mime in _IMAGES.items()
        if data.startswith(signature)
    ]


def attachable(made: Sequence[Attachment]) -> tuple[Attachment, ...]:
    return tuple(islice((figure for figure in made if len(figure.data) <= MAX_FIGURE_BYTES), MAX_FIGURES))
