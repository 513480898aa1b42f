"""A runner's options from a remote caller's arguments. None of them can widen the operator's policy."""

import stat
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reachbox.calls.call import Call
from reachbox.config.limits import Limits
from reachbox.config.settings import SandboxSettings
from reachbox.errors import BadRequest
from reachbox.sandbox.remote import frames
from reachbox.sandbox.result import Attributes
from reachbox.snapshots import SnapshotInfo
from reachbox.spool import Contents, Spool, as_files
from reachbox.tools.sandbox.bare_runs import from_base64
from reachbox.tools.sandbox.packages import listed
from reachbox.tools.sandbox.remote.link import RunnerLink
from reachbox.tools.sandbox.sessions.starts import StartingState
from reachbox_guest import names


def most_allowed(settings: SandboxSettings, *also: Limits) -> Limits:
    """A caller may always name what it would get anyway."""
    each = settings.ceiling, settings.limits, *also
    return Limits(**{name: max(getattr(limits, name) for limits in each) for name in vars(settings.limits)})


def container_options(
    given: Mapping[str, Any], snapshot: SnapshotInfo | None, settings: SandboxSettings
) -> dict[str, Any]:
    """A snapshot gives its limits and packages as far as the operator still allows them."""
    packages = listed(settings, given.get("packages", ()))
    limits = settings.limits
    options: dict[str, Any] = {"packages": packages}
    if snapshot:
        usual = StartingState(snapshot).bare_options({}, packages, settings)
        most = most_allowed(settings, usual["limits"] or limits)
        limits = Limits(**{name: min(had, getattr(most, name)) for name, had in snapshot.details["limits"].items()})
        options = {"snapshot": snapshot.id, "packages": packages if "packages" in given else usual["packages"]}
    options["limits"] = _within(limits, given.get("limits", {}), settings)
    return options | {name: given[name] for name in ("snapshot_files", "sample_every") if name in given}


def fork_options(given: Mapping[str, Any], limits: Limits, settings: SandboxSettings) -> dict[str, Any]:
    """Only what differs from its session, whose ``limits`` these are."""
    if "snapshot" in given:
        raise BadRequest("a fork starts from no other snapshot")
    options = {name: given[name] for name in ("snapshot_files", "sample_every") if name in given}
    if "limits" in given:
        options["limits"] = _within(limits, given["limits"], settings)
    if "packages" in given:
        options["packages"] = listed(settings, given["packages"])
    return options


def timed(limits: Limits, given: Mapping[str, Any], settings: SandboxSettings) -> Limits:
    return _within(limits, {"timeout": given["timeout"]}, settings) if "timeout" in given else limits


def script_options(call: Call, link: RunnerLink) -> tuple[bytes, dict[str, Any]]:
    """The code, and the options that a run and a cell share."""
    given = call.args
    if ("code" in given) == ("code_base64" in given):
        raise BadRequest("give either code or code_base64")
    code = given["code"].encode() if "code" in given else from_base64("code", given["code_base64"])
    if "code" not in given:
        given["code"] = code.decode(errors="replace")  # for the records
    files = given.get("files", {})
    stdin, *contents = _contents([("stdin", given.get("stdin", 0)), *files.items()], link.body)
    if stdin and link.stdin:
        raise BadRequest("stdin is given twice")
    options: dict[str, Any] = {
        name: given[name] for name in ("lang", "args", "env", "timeout", "remove", "install") if name in given
    }
    options |= {"files": as_files(dict(zip(files, contents, strict=True))), "stdin": link.stdin or stdin}
    if "attributes" in given:
        options["attributes"] = _attributes(given["attributes"])
    return code, options | {"on_call": link.on_call, "spool": True}


def _within(limits: Limits, changes: Mapping[str, Any], settings: SandboxSettings) -> Limits:
    if not changes:
        return limits
    changed = replace(limits, **changes)
    try:
        changed.check_within(most_allowed(settings, limits))
    except BadRequest as error:
        raise BadRequest(f"{error}; the server's operator can raise sandbox.max_limits") from None
    return changed


def _contents(given: list[tuple[str, int | str]], body: Contents) -> list[Contents]:
    try:
        sent = iter(frames.split(body, [size for _, size in given if isinstance(size, int)]))
    except ValueError as error:
        raise BadRequest(str(error)) from None
    spool = Spool()
    return [next(sent) if isinstance(each, int) else spool.moved(from_base64(name, each)) for name, each in given]


def _attributes(given: Mapping[str, list[int]]) -> dict[str, Attributes]:
    if len(given) > names.MAX_ENTRIES:
        raise BadRequest(f"attributes may name {names.MAX_ENTRIES:,} files and folders at most")
    for name, (mode, _) in given.items():
        if names.problem(name) or mode & ~0o777 not in (stat.S_IFREG, stat.S_IFDIR):
            raise BadRequest(f"the attributes of {name!r:.200} are not those of a file or a folder under /work")
    return {name: Attributes(*each) for name, each in given.items()}
