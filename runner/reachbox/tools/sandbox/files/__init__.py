"""The file tools. Each runs a function of ``reachbox_guest.filetools`` in a container, with only the files it needs."""

import json
from collections.abc import Callable
from typing import Any

from reachbox.calls.adapter import Outcome
from reachbox.calls.call import Call
from reachbox.calls.envelope import Attachment, Code, Effect, Fault
from reachbox.config.limits import Limits
from reachbox.sandbox.advice import advice
from reachbox.sandbox.result import Result, Status
from reachbox.tools.sandbox import attachments, reports
from reachbox.tools.sandbox.attachments import image_headers
from reachbox.tools.sandbox.files import paths
from reachbox.tools.sandbox.runtime import Runtime, among, why_unsaved
from reachbox.tools.workspaces import Manifest
from reachbox_guest import layout
from reachbox_guest.filetools import globs, lookalikes

# The script must not pass for a workspace file, nor a workspace's own json.py for the library.
# Its imports choose the template: the one with the standard library loaded or, for a table, the one with pandas.
_SCRIPT = """import os, sys
os.remove(__file__)
sys.path[:] = [folder for folder in sys.path if folder not in ("", "{work}")]
from reachbox_guest.filetools import serve, {module}
serve({module}.{tool})
"""
_WITH_PANDAS = "if False: import pandas\n"
_MODULES = {
    "read_file": "reading",
    **dict.fromkeys(("write_file", "edit_file", "delete_file"), "editing"),
    "list_files": "listing",
    "search_files": "searching",
    "inspect_table": "tables",
}
_STEM = ".reachbox-tool"
_SEARCH_SHARE = 0.75  # of the timeout, after which a search gives what it has found
_SUGGESTIONS = {
    Code.INVALID_ARGS: "Do as the message says.",
    Code.NOT_FOUND: "Use list_files to see what exists.",
    Code.UNAVAILABLE: "Pass the message on to the user.",
}


async def run_file_tool(runtime: Runtime, call: Call) -> Outcome:
    name, given = call.tool.name, paths.given_path(call)
    manifest, files = await runtime.workspaces.load(call.workspace, _needed(call, given))
    if (path := paths.true_path(given, manifest)) != given:
        manifest, files = await runtime.workspaces.load(call.workspace, _needed(call, path))
    notes = lookalikes.renamed(given, path)
    if name not in paths.SURVEYS and path in manifest.attributes and path not in manifest:
        if name != "delete_file":
            raise Fault(Code.INVALID_ARGS, f"{path!r} is a folder; name a file, or use list_files")
        await runtime.workspaces.remove(call.workspace, path)
        return Outcome({"deleted": path, **({"notes": notes} if notes else {})})
    if name == "delete_file" and path in manifest:
        files[path] = b""  # one that is too large to copy, or whose contents are lost, must be able to go
    runner, limits = await runtime.ready(), runtime.limits_for(map(len, files.values()))
    script = _SCRIPT.format(work=layout.WORK, module=_MODULES[name], tool=name)
    script += _WITH_PANDAS * (name == "inspect_table")
    asked = json.dumps(_arguments(call, path, manifest, limits))
    result = await runner.run(script, files=files, stdin=asked, subject=call.caller.subject, limits=limits, stem=_STEM)
    data = _answer(result, limits, path)
    if name == "write_file" and path not in result.files:
        raise Fault(Code.INVALID_ARGS, f"{path!r} cannot be kept in a workspace; choose another path")
    if call.tool.writes:
        saved = await runtime.save(call.workspace, manifest, result, result.deleted)
        fields, remarks = reports.delivered(saved.delivered)
        data |= fields
        notes += remarks
    images = _images(result, notes)
    if notes:
        data["notes"] = [*notes, *data.get("notes", ())]
    return Outcome(data, images)


def _needed(call: Call, path: str) -> Callable[[str, object], bool]:
    """Whether a file must be copied in."""
    if call.tool.name == "search_files":
        fits = globs.matcher(call.args.get("glob", "*"))
        return lambda own, _: (not path or among(own, [path])) and fits(own) and not globs.is_in_git(own, path)
    copied = call.tool.name not in ("list_files", "write_file", "delete_file")
    return lambda own, _: copied and own == path


def _arguments(call: Call, path: str, manifest: Manifest, limits: Limits) -> dict[str, Any]:
    args = {**call.args, "path": path}
    if call.tool.name != "write_file":
        args["known"] = paths.names_to_suggest(path, manifest)
    if call.tool.name in paths.SURVEYS:
        args["workspace"] = paths.entries_below(path, manifest)
    if call.tool.name == "search_files":
        args["seconds"] = float(limits.timeout) * _SEARCH_SHARE
    return args


def _answer(result: Result, limits: Limits, path: str) -> dict[str, Any]:
    if result.status != Status.OK or result.truncated or why_unsaved(result):
        message = f"the tool could not finish with {path or 'these files'!r}: {_cause(result, limits)}"
        suggestion = "Narrow the request, work on a part of the file in run_python, or ask the user for a smaller one."
        raise Fault(Code.UPSTREAM_ERROR, message, suggestion, effect=Effect.REFUSED)
    data: dict[str, Any] = json.loads(result.stdout)
    if refusal := data.get("refusal"):
        code = Code(refusal["code"])
        raise Fault(code, refusal["message"], _SUGGESTIONS.get(code, ""), effect=Effect.REFUSED)
    return data


def _cause(result: Result, limits: Limits) -> str:
    last_line = "".join(result.stderr.splitlines()[-1:])
    if result.status == Status.OUT_OF_MEMORY or last_line.startswith("MemoryError"):
        return f"it is too large to open in the sandbox's {limits.describe('memory')} of memory"
    if result.status == Status.TIMEOUT:
        return f"it took over {limits.describe('timeout')} s"
    return (last_line or next(iter(advice(result, limits).values()), result.status))[:300]


def _images(result: Result, notes: list[str]) -> tuple[Attachment, ...]:
    made = attachments.figures(result, {})[: attachments.MAX_FIGURES]
    fitting = tuple(image for image in made if image_headers.fits(image.data))
    notes += ["An image could not be attached. Show it from run_python."] * (len(fitting) < len(made))
    return fitting
