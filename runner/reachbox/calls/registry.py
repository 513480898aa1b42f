"""Holds the current catalogue, and follows edits to its files."""

import asyncio
import time
from pathlib import Path

from reachbox.calls.adapter import Services
from reachbox.calls.functions import Stamp, stamp
from reachbox.calls.loading import Loader, read_files, yaml_files
from reachbox.calls.tool import Catalogue, Connection
from reachbox.calls.versions import Versions
from reachbox.documents import collector_paused
from reachbox.errors import ConfigError


class Registry:
    def __init__(self, services: Services, loader: Loader) -> None:
        self._paths = services.settings.tools
        self._alerts = services.alerts
        self.loader = loader
        self._retired: dict[Connection, float] = {}  # each with the time by which its last call has ended
        self._loaded = self._seen = self._stamps()
        self.catalogue = self._load()
        self.versions = Versions(services.store, services.settings)
        self.version: int | None = None  # None until it is in the history

    async def record(self) -> None:
        if self.version is None and self._paths:
            self.version = await self.versions.record(self.catalogue.files)

    async def mount(self) -> None:
        """Asks upstreams which tools they offer now."""
        self.catalogue = await self.loader.mounted(lambda: self.catalogue)

    async def poll(self) -> None:
        """Loads an edit once two polls agree on it, so that a half-written file is not taken for the real one."""
        stamps = await asyncio.to_thread(self._stamps)
        settled, self._seen = stamps == self._seen, stamps
        if settled and stamps != self._loaded:
            self._loaded = stamps
            await self._reload()
        await self._close_retired(time.monotonic())
        await self.record()

    async def aclose(self) -> None:
        self._retired |= dict.fromkeys(self.catalogue.connections.values(), 0)
        await self._close_retired(float("inf"))

    async def _reload(self) -> None:
        try:
            fresh = await asyncio.to_thread(self._load)
        except ConfigError as error:
            self._alerts.send("catalogue", f"{error} (the last good catalogue stays)")
            return
        old, self.catalogue, self.version = self.catalogue, fresh, None
        idle_by = time.monotonic() + max((tool.budget_s for tool in old.tools.values()), default=0)
        self._retired |= dict.fromkeys(set(old.connections.values()) - set(fresh.connections.values()), idle_by)

    @collector_paused()
    def _load(self) -> Catalogue:
        return self.loader.load(read_files(self._paths))

    async def _close_retired(self, now: float) -> None:
        for connection in [each for each, idle_by in self._retired.items() if idle_by <= now]:
            del self._retired[connection]
            await connection.adapter.aclose()

    def _stamps(self) -> dict[Path, Stamp]:
        return {path: stamp(path) for path in (*yaml_files(self._paths), *self.loader.code_files)}
