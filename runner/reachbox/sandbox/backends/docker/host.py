"""An engine that has the sandbox's image, as the docker and nested backends both need it."""

import asyncio
import contextlib
import os
from pathlib import Path
from typing import Any

from reachbox.config.settings import SandboxSettings
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.docker import bundles, client, image, leftovers
from reachbox.sandbox.backends.packages import Additions
from reachbox.sandbox.host.data import HostPath
from reachbox_guest import layout

MASKED = (*layout.MASKED, "/sys/firmware", "/sys/devices/virtual/powercap")


class DockerHost:
    def __init__(self, settings: SandboxSettings) -> None:
        """This blocks, and builds the image on first use."""
        self.api, self.runtime = client.connect(), settings.runtime
        with client.translated("describe itself"):
            self.info: dict[str, Any] = self.api.info()
            if self.info["OSType"] != "linux":
                raise Unavailable("the engine runs Windows containers; switch it to Linux containers")
            if self.runtime and self.runtime not in (known := self.info.get("Runtimes") or {}):
                raise Unavailable(f"the engine has no runtime {self.runtime!r}; it has {', '.join(sorted(known))}")
            leftovers.sweep(self.api)
            self.version: dict[str, Any] = self.api.version()
        self.cores: int = self.info["NCPU"]
        self.memory: int = self.info["MemTotal"]
        self.image = image.ensure(self.api, settings)
        self._layers: dict[tuple[str, ...], str] = {}

    async def layer(self, additions: Additions) -> str:
        """The name of an image that has them."""
        key = (*additions.requirements, *map(str, additions.wheels))
        if key not in self._layers or additions.wheels:  # a wheel's file may have changed
            self._layers[key] = await asyncio.to_thread(image.add_layer, self.api, self.image, additions)
        return self._layers[key]

    async def bundle(self, layer: str, beneath: str | None) -> Path:
        return await asyncio.to_thread(bundles.make, self.api, layer, beneath or self.image, self.runtime)

    def remove_all(self, owner: str) -> None:
        """This blocks until its containers are gone, or the engine is."""
        with contextlib.suppress(Unavailable), client.translated("remove containers"):
            leftovers.remove_all(self.api, owner)


def binds(sources: dict[str, HostPath]) -> list[dict[str, object]]:
    return [
        {"Type": "bind", "Source": source.path, "Target": inside, "ReadOnly": True}
        for inside, source in sources.items()
    ]


def samples(sources: dict[str, HostPath]) -> dict[str, list[str]]:
    """Some names in each of ``sandbox.mounts``, by which a container can tell it from a folder of the engine's own."""
    paths = {inside: source.path for inside, source in sources.items() if inside != layout.DATA}
    return {inside: layout.some_names(path) if os.path.isdir(path) else [] for inside, path in paths.items()}
