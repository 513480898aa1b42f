"""Decides whether a workspace is mounted in a container or copied into it, and with which limits."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import TypeVar

from reachbox.calls.workspace import WorkspaceId
from reachbox.config.limits import Limits
from reachbox.errors import BadRequest, Unavailable
from reachbox.sandbox.execution.engine import Engine
from reachbox.sandbox.execution.run import Unseen
from reachbox.sandbox.request import room_for
from reachbox.sandbox.runner import AsyncRunner
from reachbox.tools.sandbox.limits import limits_for
from reachbox.tools.sandbox.work.folder import WorkFolder
from reachbox.tools.workspaces import Manifest, Workspaces
from reachbox.tools.workspaces.lower.cache import LowerLayers, copy_cost
from reachbox.tools.workspaces.lower.layer import LowerLayer
from reachbox.units import MIB, format_size
from reachbox_guest import overlay

logger = logging.getLogger("reachbox.sandbox")

T = TypeVar("T")

_SLOW_TO_COPY = 128 * MIB


class Mounting:
    def __init__(self, workspaces: Workspaces, limits: Limits, ready: Callable[[], Awaitable[AsyncRunner]]) -> None:
        self._workspaces, self._limits, self._ready = workspaces, limits, ready
        self._opening: asyncio.Task[None] | None = None
        self.layers: LowerLayers | None = None
        self.kinds = [overlay.REDIRECTING, overlay.UNPRIVILEGED]  # of overlay, in the order in which to try them
        self.copied_up_to = MIB  # what it may cost to copy a workspace that could be mounted

    async def run(
        self,
        workspace: WorkspaceId,
        manifest: Manifest,
        run: Callable[[WorkFolder, Manifest], Awaitable[T]],
        needed: Collection[str] | None = None,
    ) -> T:
        """One run with a new /work, and again if its layer was lost, with a keeper, before the script began."""
        async with self.work_folder(workspace, manifest, needed) as work:
            try:
                return await run(work, _later(manifest, work.layer))
            except (Unseen, Unavailable):
                if not (work.layer and work.layer.mounter.lost):
                    raise
        async with self.work_folder(workspace, manifest, needed) as work:
            return await run(work, _later(manifest, work.layer))

    @contextlib.asynccontextmanager
    async def work_folder(
        self, workspace: WorkspaceId, manifest: Manifest, needed: Collection[str] | None = None
    ) -> AsyncIterator[WorkFolder]:
        """For a new container. ``needed`` are the only files that it will read, and it will change none."""
        cost = copy_cost(manifest, needed)
        if cost <= self.copied_up_to:
            yield WorkFolder(limits_for(self._limits, _room(manifest, needed)))
            return
        engine = await (await self._ready()).engine()
        for _ in range(2):  # a mounter that has died may not be known to have until it is used
            layers = await self._layers(engine)
            if not (layers and layers.mounter.overlay and (layers.has(workspace) or 4 * cost >= copy_cost(manifest))):
                break
            async with layers.lease(workspace, manifest) as layer:
                if layer:
                    yield self._mounted(engine, layer, _later(manifest, layer), needed is None)
                    return
            if not layers.mounter.lost:
                break
        yield self._copied(engine, _room(manifest, needed))

    def forget(self, workspace: WorkspaceId) -> None:
        if self.layers:
            self.layers.forget(workspace)

    async def sweep(self) -> None:
        if self.layers:
            self.layers.sweep()

    async def aclose(self) -> None:
        if self._opening:
            await asyncio.gather(self._opening, return_exceptions=True)
        if self.layers:
            await self.layers.aclose()

    def _mounted(self, engine: Engine, layer: LowerLayer, manifest: Manifest, may_write: bool) -> WorkFolder:
        """A file is copied whole into /work when it is opened for writing, so there is room for the largest."""
        sent = _room(manifest, layer.manifest.differences(manifest))
        limits = limits_for(self._limits, sent + manifest.largest * may_write)
        if int(limits.memory) > engine.admission.memory:  # it can still be read
            limits = limits_for(self._limits, sent)
        return WorkFolder(limits, layer)

    def _copied(self, engine: Engine, size: int) -> WorkFolder:
        limits = limits_for(self._limits, size)
        if not self.layers:
            why = f"the {engine.name} backend cannot mount a workspace, as native and nested do"
        else:
            why = f"it cannot be mounted here ({self.layers.mounter.problem or 'the disk has no room for its cache'})"
        if limits != self._limits and int(limits.memory) > engine.admission.memory:
            raise BadRequest(
                f"the workspace is too large: {why}, and a copy of its {format_size(size)} does not fit in the "
                f"{format_size(engine.admission.memory)} of memory that runs share; remove files with delete_file, "
                "or tell the user that the operator can give large files as /data"
            )
        slow = f"Each call waits for the workspace's {format_size(size)} to be copied, since {why}."
        return WorkFolder(limits, notes=[slow] * (size >= _SLOW_TO_COPY))

    async def _layers(self, engine: Engine) -> LowerLayers | None:
        if not self._opening or (self._opening.done() and (not self.layers or self.layers.mounter.lost)):
            self._opening = asyncio.create_task(self._open(engine))
        if not self._opening.done():
            await asyncio.shield(self._opening)
        return self.layers

    async def _open(self, engine: Engine) -> None:
        from reachbox.sandbox.backends.native.client import KeeperBackend  # no backend is loaded before a run

        if self.layers:
            await self.layers.aclose()
            self.layers = None
        if isinstance(backend := engine.pool.backend, KeeperBackend):
            mounter = await backend.open_mounter(self.kinds)
            if mounter.problem:
                logger.warning("workspaces are copied into each container, not mounted: %s", mounter.problem)
            self.layers = LowerLayers(mounter, self._workspaces)


def _later(manifest: Manifest, layer: LowerLayer | None) -> Manifest:
    return layer.manifest if layer and layer.manifest.version > manifest.version else manifest


def _room(manifest: Manifest, paths: Collection[str] | None) -> int:
    return room_for(manifest[path].size for path in (manifest if paths is None else paths) if path in manifest)
