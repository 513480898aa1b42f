"""The file tools. Each runs a function of ``reachbox_guest.filetools`` in a container, with only the files it needs."""

import json
import posixpath
from typing import Any

from reachbox.calls.adapter import Outcome
from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Effect, Fault
from reachbox.config.limits import Limits
from reachbox.sandbox.advice import advice
from reachbox.sandbox.result import Result
from reachbox.tools.sandbox import reports
from reachbox.tools.sandbox.runtime import Runtime, among, why_unsaved
from reachbox.tools.workspaces import own_path
from reachbox_guest import layout

# The script must not pass for a workspace file, nor a workspace's own json.py for the library.
# Its imports choose the template, which for these is the one with the standard library loaded.
_SCRIPT = """import os, sys
os.remove(__file__)
sys.path[:] = [folder for folder in sys.path if folder not in ("", "{work}")]
from reachbox_guest.filetools import serve, {module}
serve({module}.{tool})
"""
_STEM = ".reachbox-tool"
_SURVEYS = ("list_files", "search_files")
_SUGGESTIONS = {Code.NOT_FOUND: "Use list_files to see what exists."}


async def run_file_tool(runtime: Runtime, call: Call) -> Outcome:
    name, subject, args = call.tool.name, call.caller.subject, dict(call.args)
    path = args["path"] = _located(call)
    copied = name not in ("list_files", "write_file", "delete_file")

    def wanted(own: str, _: object) -> bool:
        return copied and (own == path or (name == "search_files" and (not path or among(own, [path]))))

    manifest, files = await runtime.workspaces.load(call.workspace, wanted)
    below = {own: file.size for own, file in manifest.items() if not path or among(own, [path])}
    if name in _SURVEYS:
        args["workspace"] = below
    elif below and path not in below:
        raise Fault(Code.INVALID_ARGS, f"{path!r} is a folder; name a file, or use list_files")
    if name == "delete_file" and path in manifest:
        files[path] = b""  # one that is too large to copy, or whose contents are lost, must be able to go
    runner, limits = await runtime.ready(), runtime.limits_for(map(len, files.values()))
    script = _SCRIPT.format(work=layout.WORK, module="tables" if name == "inspect_table" else "texts", tool=name)
    asked = json.dumps(args)
    result = await runner.run(script, files=files, stdin=asked, subject=subject, limits=limits, stem=_STEM)
    data = _answer(result, limits)
    if name == "write_file" and path not in result.files:
        raise Fault(Code.INVALID_ARGS, f"{path!r} cannot be kept in a workspace; choose another path")
    if call.tool.writes:
        saved = await runtime.save(call.workspace, manifest, result, result.deleted)
        fields, notes = reports.delivered(saved.delivered)
        data |= fields | ({"notes": notes} if notes else {})
    return Outcome(data)


def _located(call: Call) -> str:
    """A name in the workspace, an absolute path under /data, or for a survey of everything, nothing."""
    given: str = call.args.get("path", "")
    path = posixpath.normpath(given)
    if call.tool.name in _SURVEYS and path in (".", "/", layout.WORK):
        return ""
    if not among(path, [layout.DATA]) or "\0" in path:
        return own_path(path if ".." not in given.split("/") else given)
    if call.tool.writes:
        raise Fault(Code.PERMISSION_DENIED, "/data is read-only", "Write a copy in the workspace instead.")
    return path


def _answer(result: Result, limits: Limits) -> dict[str, Any]:
    if result.status != "ok" or result.truncated or why_unsaved(result):
        causes = [*advice(result, limits).values(), *result.stderr.splitlines()[-1:]]
        message = f"the tool could not finish: {causes[0][:300] if causes else result.status}"
        raise Fault(Code.UPSTREAM_ERROR, message, "Narrow the request, or use run_python.", effect=Effect.REFUSED)
    data: dict[str, Any] = json.loads(result.stdout)
    if refusal := data.get("refusal"):
        code = Code(refusal["code"])
        raise Fault(code, refusal["message"], _SUGGESTIONS.get(code, ""), effect=Effect.REFUSED)
    return data
