"""Which lower layer a run gets, and which are kept.

A layer that no run holds is changed in place, which costs as much as the change. One that a run holds never changes:
later runs share it and are sent the difference, until that has cost as much as a second layer does. The layers share
no inode, since a script would see the links.
"""

import asyncio
import contextlib
import logging
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterable

from reachbox.calls.workspace import WorkspaceId
from reachbox.concurrency.tasks import Background
from reachbox.sandbox.backends.mounter_client import MounterClient, MounterError
from reachbox.tools.workspaces.errors import ContentsMissing
from reachbox.tools.workspaces.lower.layer import LowerLayer
from reachbox.tools.workspaces.manifest import Manifest
from reachbox.tools.workspaces.storage import Workspaces
from reachbox.units import KIB, MIB

logger = logging.getLogger("reachbox.sandbox")

QUOTAS = 4  # that the layers may take together, if half of the free disk is as much
MAX_LAYERS = 256
IDLE_S, OUTDATED_S = 1800, 60  # after which an unused layer goes, or one beside which there is a newer
MAX_PATCH = 16 * MIB
ENTRY_COST = 48 * KIB  # bytes that take as long to copy as a file or a folder takes to make
_BLOCK = 4 * KIB
_PAUSE_S = 60  # after the mounter has failed, as on a full disk


def copy_cost(manifest: Manifest, paths: Iterable[str] | None = None) -> int:
    """Of sending these paths to a container, or all of them."""
    if paths is None:
        return manifest.size + ENTRY_COST * len(manifest.attributes)
    return sum(ENTRY_COST + (manifest[path].size if path in manifest else 0) for path in paths)


class LowerLayers:
    """Those of one mounter."""

    def __init__(self, mounter: MounterClient, workspaces: Workspaces) -> None:
        self.mounter, self._workspaces = mounter, workspaces
        self.room = min(max(QUOTAS * workspaces.quota, 256 * MIB), mounter.free // 2)
        self._layers: dict[WorkspaceId, list[LowerLayer]] = {}  # the newest of each comes last
        self._sizes: dict[LowerLayer, tuple[WorkspaceId, int]] = {}
        self._turns = weakref.WeakValueDictionary[WorkspaceId, asyncio.Lock]()
        self._background = Background()
        self._paused_until = 0.0

    def has(self, workspace: WorkspaceId) -> bool:
        return workspace in self._layers

    @contextlib.asynccontextmanager
    async def lease(self, workspace: WorkspaceId, manifest: Manifest) -> AsyncIterator[LowerLayer | None]:
        """A layer at or near ``manifest``, if one can be had. A cancelled call's is finished for the next call."""
        going_on = True
        try:
            if (layer := self._newest(workspace)) and layer.is_at(manifest):
                layer.hold(lambda: going_on)
            else:
                choosing = self._background.start(self._choose(workspace, lambda: going_on))
                choosing.add_done_callback(lambda task: task.cancelled() or task.exception())
                layer = await asyncio.shield(choosing)
            yield layer
        finally:
            going_on = False
            if layer:
                layer.used_at = time.monotonic()
                layer.is_held()  # which forgets this call

    def forget(self, workspace: WorkspaceId) -> None:
        """Its layers go as soon as no run holds them."""
        self._layers.pop(workspace, None)
        for layer, (owner, _) in self._sizes.items():
            layer.forgotten |= owner == workspace
        self.sweep()

    def sweep(self) -> None:
        now = time.monotonic()
        for layer, (workspace, _) in [*self._sizes.items()]:
            if layer.is_held():
                layer.used_at = now
            elif layer.forgotten or now - layer.used_at > (IDLE_S if layer is self._newest(workspace) else OUTDATED_S):
                self._drop(layer)

    async def aclose(self) -> None:
        await self.mounter.close()
        await self._background.finish()

    async def _choose(self, workspace: WorkspaceId, going_on: Callable[[], bool]) -> LowerLayer | None:
        async with self._turns.setdefault(workspace, asyncio.Lock()):
            manifest, newest = await self._workspaces.manifest(workspace), self._newest(workspace)
            if newest and newest.is_at(manifest):
                layer: LowerLayer | None = newest
            elif free := [each for each in self._layers.get(workspace, ()) if not each.is_held()]:
                layer = await self._update(workspace, free[-1], manifest)
            elif newest and self._is_near(newest, manifest):
                layer = newest
            else:
                layer = await self._update(workspace, LowerLayer(self.mounter), manifest)
            if layer := layer or self._newest(workspace):
                layer.hold(going_on)
            return layer

    def _is_near(self, layer: LowerLayer, manifest: Manifest) -> bool:
        cost = copy_cost(manifest, layer.manifest.differences(manifest))
        layer.patched += cost
        return cost <= MAX_PATCH and layer.patched <= copy_cost(manifest)

    async def _update(self, workspace: WorkspaceId, layer: LowerLayer, manifest: Manifest) -> LowerLayer | None:
        """Out of the list meanwhile, so that no run gets it."""
        others = [each for each in self._layers.get(workspace, ()) if each is not layer]
        sibling, updating = others[-1] if others else None, True
        for each in filter(None, (layer, sibling)):
            each.hold(lambda: updating)
        try:
            if time.monotonic() < self._paused_until or not self._make_room(workspace, layer, manifest):
                return None
            self._unlist(workspace, layer)
            while not layer.is_at(manifest):
                await layer.update(manifest, self._workspaces.read, sibling)
                if layer.missing:
                    manifest = await self._workspaces.manifest(workspace)
                    if manifest.version == layer.manifest.version:
                        raise ContentsMissing
        except MounterError as error:
            if not self.mounter.lost:
                logger.warning("workspaces are copied for the next %d s: %s", _PAUSE_S, error)
            self._paused_until = time.monotonic() + _PAUSE_S
            self._drop(layer)
            return None
        except BaseException:
            self._drop(layer)
            raise
        finally:
            updating = False
        if not layer.forgotten:
            self._layers.setdefault(workspace, []).append(layer)
        return layer

    def _make_room(self, workspace: WorkspaceId, layer: LowerLayer, manifest: Manifest) -> bool:
        """Drops those that were used longest ago, if that is enough."""
        size = manifest.size + _BLOCK * len(manifest.attributes)
        others = {each: taken for each, (_, taken) in self._sizes.items() if each is not layer}
        excess, surplus, victims = sum(others.values()) + size - self.room, len(others) + 1 - MAX_LAYERS, []
        for each in sorted(others, key=lambda each: each.used_at) if max(excess, surplus) > 0 else ():
            if max(excess, surplus) > 0 and not each.is_held():
                victims.append(each)
                excess, surplus = excess - others[each], surplus - 1
        if max(excess, surplus) > 0:
            return False
        for each in victims:
            self._drop(each)
        self._sizes[layer] = workspace, size
        return True

    def _newest(self, workspace: WorkspaceId) -> LowerLayer | None:
        return self._layers[workspace][-1] if workspace in self._layers else None

    def _unlist(self, workspace: WorkspaceId, layer: LowerLayer) -> None:
        if others := [each for each in self._layers.pop(workspace, ()) if each is not layer]:
            self._layers[workspace] = others

    def _drop(self, layer: LowerLayer) -> None:
        async def drop() -> None:
            with contextlib.suppress(MounterError):  # then all its layers are gone
                await layer.drop()

        self._unlist(self._sizes.pop(layer)[0], layer)
        self._background.start(drop())
