"""``run_python``, ``run_shell``, and the bare run behind ``/v1/runs``."""

import contextlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Unpack

import msgspec

from reachbox.adapters.sandbox import reports
from reachbox.adapters.sandbox.bridge import Bridge
from reachbox.adapters.sandbox.runs import Runs, among, relay, why_unsaved
from reachbox.adapters.sandbox.sessions import Session, Sessions
from reachbox.adapters.sandbox.workspaces import Conflict, Manifest, OverQuota
from reachbox.background import Background
from reachbox.calls.adapter import Outcome, Services
from reachbox.calls.call import Call
from reachbox.errors import BadRequest, Unavailable
from reachbox.sandbox.request import RunOptions
from reachbox.sandbox.result import Result
from reachbox.units import KIB

_UNSEEN = 'rm -- "$0"; '  # so that ls and grep do not find the command; on its first line, to keep the line numbers


class CodeTools:
    def __init__(self, runs: Runs, services: Services, own_tools: Collection[str]) -> None:
        self._runs, self._services, self._own_tools = runs, services, own_tools
        self._settings = services.settings.sandbox
        self._sessions = Sessions(self._settings.sessions)
        self.tool_calls = Background()

    async def run_python(self, call: Call) -> Outcome:
        packages = self._listed(call.args.get("packages", ()))
        with contextlib.closing(Bridge(call, self._services, self._own_tools, self.tool_calls)) as bridge:
            if "session" in call.args:
                outcome = await self._cell(call, packages, bridge)
            else:
                outcome = await self._script(call, call.args["code"], packages=packages, on_call=bridge.accept)
        if bridge.made:
            outcome.data["tool_calls"] = bridge.made
        outcome.data["notes"] += bridge.notes()
        return replace(outcome, degraded=True) if bridge.degraded else outcome

    async def run_shell(self, call: Call) -> Outcome:
        return await self._script(call, _UNSEEN + call.args["command"].removeprefix("\ufeff"), lang="bash")

    async def run_code(self, call: Call) -> Outcome:
        given = call.args
        limits = replace(self._settings.limits, **given.get("limits", {}))
        if given.get("limits"):
            limits.check_within(self._settings.ceiling)
        options: Any = {name: given[name] for name in ("lang", "stdin", "args", "env") if name in given}
        files = {name: _from_base64(name, text) for name, text in given.get("files", {}).items()}
        packages = self._listed(given.get("packages", ()))
        result = await self._play(call, given["code"], files=files, limits=limits, packages=packages, **options)
        return Outcome(result.to_json(), shaped=True)

    async def _script(self, call: Call, code: str, **options: Unpack[RunOptions]) -> Outcome:
        manifest, options["files"] = await self._runs.workspaces.load(call.caller.subject)
        result = await self._play(call, code, **options)
        script = None if "lang" in options else "_main.py" if "main.py" in manifest else "main.py"
        return await self._conclude(call, result, manifest, script=script)

    async def _cell(self, call: Call, packages: Sequence[str], bridge: Bridge) -> Outcome:
        subject, name = call.caller.subject, call.args["session"]
        async with self._sessions.turn(await self._runs.ready(), subject, name, packages) as session:
            new = not session.cells
            try:
                manifest, files = await self._runs.workspaces.load(subject, session.lacks)
                cell = session.play(call.args["code"], manifest, files, bridge.accept, call.emit)
                result = await self._runs.records.keep(call, self._settings.limits, cell)
                outcome = await self._conclude(call, result, manifest, session=session)
            finally:
                if call.args.get("end_session"):
                    await session.container.close()
        outcome.data["state_kept"] = bool(result.state_kept and not session.container.ended)
        if new:
            outcome.data["notes"].append(f"This call began session {name!r}, so it had no earlier variables.")
        return outcome

    async def _play(self, call: Call, code: str, **options: Unpack[RunOptions]) -> Result:
        runner, options["subject"] = await self._runs.ready(), call.caller.subject
        live = call.request.on_event
        running = relay(runner.stream(code, **options), call.emit) if live else runner.run(code, **options)
        return await self._runs.records.keep(call, options.get("limits") or self._settings.limits, running)

    async def _conclude(
        self, call: Call, result: Result, base: Manifest, *, script: str | None = None, session: Session | None = None
    ) -> Outcome:
        data, notes = reports.report(result), reports.notes(result, self._settings.limits, script)
        if unsaved := why_unsaved(result):
            if result.files or result.deleted or not result.files_complete:
                notes.append(f"None of its file changes were saved: {unsaved}.")
            result = replace(result, files={}, deleted=())
        # What became a link or the like cannot be kept, so the file that it replaced stays.
        deleted = [path for path in result.deleted if not among(path, result.skipped)]
        try:
            written = await self._runs.workspaces.commit(call.caller.subject, base, result.files, deleted)
        except (Conflict, OverQuota, Unavailable) as error:
            printed = f"; its output ended {result.stdout[-500:]!r}" if result.stdout else ""
            raise type(error)(f"the script ran, but none of its file changes were saved: {error}{printed}") from None
        if session and not unsaved:
            session.agree(base | written, deleted, result.skipped)
        data["files"] = [{"path": path, "size": file.size} for path, file in written.items()]
        if deleted:
            data["deleted"] = deleted
        products = {**await self._made_again(call, result, base), **result.files}
        figures = reports.figures(result, products)
        attached = reports.attachable(figures)
        if len(attached) < len(figures):
            notes.append(f"Only {len(attached)} of {len(figures)} images are attached; draw fewer, or smaller ones.")
        data |= await self._runs.land({**products, **{str(figure.name): figure.data for figure in figures}})
        return Outcome({**data, "notes": notes}, attached)

    async def _made_again(self, call: Call, result: Result, base: Manifest) -> dict[str, bytes]:
        """Unchanged files that the script names and the out folder lacks: one that it wrote anew is no change."""
        if not (out := self._runs.out) or result.status != "ok":
            return {}
        code = (call.args.get("code") or call.args.get("command", ""))[: 64 * KIB]
        unchanged = base.keys() - {*result.files, *result.deleted}
        lacking = {path for path in unchanged if _is_named(path, code) and not os.path.lexists(out.path / path)}
        if not lacking:
            return {}
        return (await self._runs.workspaces.load(call.caller.subject, lambda path, _: path in lacking))[1]

    def _listed(self, asked: Sequence[str]) -> list[str]:
        """The operator's own requirement for each package, which may be asked for by its name alone."""
        listed = self._settings.packages
        known = {_folded(spelling): each for each in listed for spelling in (each, re.split(r"[^\w.-]", each)[0])}
        for package in asked:
            if _folded(package) not in known:
                offered = ", ".join(listed) or "none"
                raise BadRequest(f"package {package[:100]!r} is not on the operator's list, which has: {offered}")
        return sorted({known[_folded(package)] for package in asked})


def _is_named(path: str, code: str) -> bool:
    name = path.rpartition("/")[2]
    return "." in name and name in code and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", code))


def _folded(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", requirement.replace(" ", "").lower())


def _from_base64(name: str, text: str) -> bytes:
    try:
        return msgspec.convert("".join(text.split()), bytes)  # four times as fast as base64
    except (ValueError, msgspec.ValidationError):
        raise BadRequest(f"file {name[:200]!r} is not base64; encode its bytes") from None
