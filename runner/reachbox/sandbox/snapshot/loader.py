"""Finds a run's snapshot, and decides whether its state is mapped or copied."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from reachbox.config.settings import SandboxSettings
from reachbox.sandbox.backends.base import Backend
from reachbox.sandbox.backends.native.client import KeeperBackend
from reachbox.sandbox.request import RunRequest
from reachbox.sandbox.snapshot.loading import Loading
from reachbox.sandbox.snapshot.mapping import MappedStates
from reachbox.sandbox.snapshot.origin import Origin
from reachbox.sandbox.snapshot.storage import COPIED_UP_TO, SnapshotStorage
from reachbox_guest import overlay


class Loader:
    def __init__(self, backend: Backend, storage: SnapshotStorage, settings: SandboxSettings) -> None:
        self._backend, self._storage, self._settings = backend, storage, settings
        self._opening: asyncio.Task[None] | None = None
        self.states: MappedStates | None = None

    @property
    def lost(self) -> bool:
        """Whether the mounter has ended, as it does with its keeper."""
        return bool(self.states and self.states.mounter.lost)

    @contextlib.asynccontextmanager
    async def prepare(self, origin: str | Origin, request: RunRequest, cell: bool) -> AsyncIterator[Loading]:
        """Also gives the request the snapshot's limits and packages."""
        if isinstance(origin, str):
            origin = await Origin.stored(await self._storage.open(), request.subject, origin)
        request.inherit(origin.details.inherited_limits(), origin.details.inherited_packages(self._settings.packages))
        loading = Loading(origin, request, cell)
        states = await self._states() if loading.has_state and origin.id and origin.state_size > COPIED_UP_TO else None
        async with states.lease(origin) if states else contextlib.nullcontext() as loading.mapped:
            loading.check_room()
            yield loading

    async def aclose(self) -> None:
        if self._opening:
            await asyncio.gather(self._opening, return_exceptions=True)
        if self.states:
            await self.states.aclose()

    async def _states(self) -> MappedStates | None:
        if not self._opening or (self._opening.done() and (not self.states or self.lost)):
            self._opening = asyncio.create_task(self._open())
        await asyncio.shield(self._opening)
        return self.states

    async def _open(self) -> None:
        if self.states:
            await self.states.aclose()
            self.states = None
        if isinstance(backend := self._backend, KeeperBackend):
            quota, local = int(self._settings.snapshot_quota), backend.name == "native"
            self.states = MappedStates(await backend.open_mounter([overlay.ONE_FILE]), self._storage, quota, local)
            self._storage.on_deleted = self.states.forget
