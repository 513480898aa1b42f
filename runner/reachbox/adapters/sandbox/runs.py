"""What the code tools and the file tools share: the runner, the workspaces, and the folder that products land in."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from reachbox.adapters.sandbox.records import RunRecords
from reachbox.adapters.sandbox.workspaces import Workspaces
from reachbox.background import Background
from reachbox.calls.adapter import Services
from reachbox.calls.call import Event
from reachbox.calls.envelope import Code, Fault
from reachbox.errors import BadRequest, ReachboxError
from reachbox.sandbox.hostfiles import OutFolder
from reachbox.sandbox.result import Result
from reachbox.sandbox.runner import AsyncRunner
from reachbox.sandbox.stream import AsyncStream
from reachbox_guest import layout

logger = logging.getLogger("reachbox.sandbox")


class Runs:
    def __init__(self, services: Services, data: Path | str | None, out: Path | str | None) -> None:
        self.settings = services.settings
        self.data, self._out_path = (Path(folder).expanduser() if folder else None for folder in (data, out))
        self.out: OutFolder | None = None
        self._services = services
        self.workspaces = Workspaces(services.store, services.blobs, int(self.settings.sandbox.workspace_quota))
        self.records = RunRecords(services.store, services.alerts)
        self._background = Background()
        self._patience: float | None = None
        self._opening: asyncio.Task[ReachboxError | None] | None = None

    @cached_property
    def runner(self) -> AsyncRunner:
        return AsyncRunner(allowlist=self._services.egress, data=self.data, config=self.settings)

    def check_folders(self) -> None:
        if self.data:
            _ = self.runner
        if self._out_path:
            data, out = self.data and self.data.resolve(), self._out_path.resolve()
            if data == out:
                raise BadRequest(f"products would write over the data in {out}; give --out a folder such as {out}/out")
            inputs = [data] if data and data.is_relative_to(out) else []
            self.out = OutFolder(out, (*self.settings.protected, *inputs))

    def prepare(self, patience: float | None) -> None:
        self._patience = patience
        self._opening = self._opening or self._background.start(self._open())

    async def ready(self) -> AsyncRunner:
        """The runner. After ``prepare`` with a patience, raises rather than waits longer for its backend."""
        if self._opening and self._patience is not None:
            if self._opening.done() and self._opening.result():
                self._opening = self._background.start(self._open())
            if not self._opening.done() and not (await asyncio.wait([self._opening], timeout=self._patience))[0]:
                message = "the sandbox is still preparing, which can take a few minutes the first time"
                raise Fault(Code.UNAVAILABLE, message, "Wait a little, then call again.", transient=True)
            if error := self._opening.result():
                raise Fault(Code.UNAVAILABLE, str(error))
        return self.runner

    async def land(self, files: Mapping[str, bytes]) -> dict[str, Any]:
        """Copies products to the out folder, if there is one. Returns what a reply says of that."""
        if not self.out or not files:
            return {}
        refused = await asyncio.to_thread(self.out.write, files)
        saved = [str(self.out.path / name) for name in files if name not in refused]
        return {"saved_to": saved} | ({"not_saved_to_host": refused} if refused else {})

    async def aclose(self) -> None:
        self._background.cancel()
        await self._background.finish()
        if "runner" in vars(self):
            await self.runner.close()

    async def _open(self) -> ReachboxError | None:
        try:
            await self.runner.engine()
        except ReachboxError as error:
            logger.warning("the sandbox is not available: %s", error)
            return error
        self._background.start(self._warm())
        return None

    async def _warm(self) -> None:
        try:
            await self.runner.warm("bare", "standard", "pandas", "plot")
        except ReachboxError as error:
            logger.warning("the sandbox was not warmed: %s", error)


async def relay(stream: AsyncStream, emit: Callable[[Event], Awaitable[None]]) -> Result:
    """Passes a run's events on, and returns its result."""
    async with stream:
        while not isinstance(event := await anext(stream), Result):
            await emit({"type": event.kind, **event.to_json()})
        return event


def why_unsaved(result: Result) -> str | None:
    """Why a run's file changes cannot be trusted to be whole, if they cannot."""
    if result.status not in ("ok", "error") or 128 < result.exit_code <= 192 or "memory" in result.limits_hit:
        return "it was killed, perhaps in the middle of a file"
    if "disk" in result.limits_hit:
        return "a folder was full, so a file may be cut short"
    if not result.files_complete:
        return f"not all of {layout.WORK} could be read back; keep links and scratch files in /tmp"
    return None


def among(path: str, skipped: Collection[str]) -> bool:
    """Whether the path, or a folder above it, is one of these."""
    while path and path not in skipped:
        path = path.rpartition("/")[0]
    return bool(path)
