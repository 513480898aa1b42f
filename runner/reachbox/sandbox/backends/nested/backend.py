"""The runner's side of the nested backend: it starts an outer container, and asks the keeper in that for containers."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from reachbox.concurrency.tasks import Background
from reachbox.config.settings import Settings
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.base import Spec
from reachbox.sandbox.backends.docker import gvisor, image
from reachbox.sandbox.backends.docker.host import DockerHost
from reachbox.sandbox.backends.links import Link
from reachbox.sandbox.backends.native.client import KeeperBackend, NativeContainer, keeper_settings
from reachbox.sandbox.backends.nested import folders, rights
from reachbox.sandbox.backends.nested.outer import OuterContainer, own_user
from reachbox.sandbox.backends.packages import Additions
from reachbox.sandbox.host.data import Shown

# Runs see the whole image, and nothing is hidden or added.
_VIEW: dict[str, Any] = {"root": folders.IMAGE, "store": folders.STORE, "covered": []}
_VIEW |= {name: {} for name in ("mounts", "filtered", "links", "variables")}


class NestedBackend(KeeperBackend[OuterContainer]):
    name = "nested"

    def __init__(self, outer: OuterContainer, host: DockerHost, settings: Settings, shown: Shown) -> None:
        super().__init__(outer, _VIEW | {"runner": own_user()} | keeper_settings(settings), shown)
        self._host, self.cores, self.memory = host, host.cores, host.memory
        self._retired: set[OuterContainer] = set()
        self._stopping = Background()
        self._mounters: list[Link] = []

    @classmethod
    async def open(cls, host: DockerHost, settings: Settings, shown: Shown) -> "NestedBackend":
        """If this fails, ``host`` is still open."""
        if gvisor.is_named(host.info, None):
            raise Unavailable("the engine's default runtime is gVisor, which only the docker backend uses")
        outer = await _start_outer(host, shown)
        try:
            backend = cls(outer, host, settings, shown)
            await backend._send_view()
            await backend._prove_start(settings)
        except BaseException:
            await backend.keeper.stop()
            raise
        return backend

    async def start(self, spec: Spec, *, ahead: bool) -> NativeContainer:
        await self._renew()
        if spec.layer and not self.keeper.has_layer(name := posixpath.basename(spec.layer)):
            bundle = await self.bundle(spec.layer, None)
            self._require_open()
            await self.keeper.add_layer(name, bundle)
        sources = self.keeper.sources
        mounted = {inside: source._replace(path=inside, identity=()) for inside, source in sources.items()}
        return await self._start(spec, sources, mounted)

    async def mounter(self, kinds: Sequence[str]) -> Link:
        await self._renew()
        self._mounters.append(link := await super().mounter(kinds))
        return link

    async def layer(self, additions: Additions) -> str:
        """The folder that it has in an outer container, which is named for its image's tag."""
        return f"{folders.LAYERS}/{(await self._host.layer(additions)).partition(':')[2]}"

    async def bundle(self, layer: str, beneath: str | None) -> Path:
        return await self._host.bundle(_image_of(layer), beneath and _image_of(beneath))

    async def close(self) -> None:
        await super().close()
        for outer in [*self._retired]:
            self._stop_retired(outer)
        await self._stopping.finish()
        self._host.api.close()

    async def _start_keeper(self) -> OuterContainer:
        return await _start_outer(self._host, self._shown)

    def _serves(self) -> bool:
        """The engine mounts the data folder as a container starts, so one that is replaced needs a new container."""
        return not self.keeper.stream.lost.is_set() and not self._shown.replaced(self.keeper.sources)

    async def _renew(self) -> None:
        """The runs that are under way in the old one go on to their end."""
        if self._serves():
            return
        async with self._asking:
            self._require_open()
            if not self._serves():
                self._retired.add(old := await self._replace_keeper())
                while self._mounters:  # its client then asks the new keeper for one
                    self._mounters.pop().close()
                old.stream.when_idle = lambda: self._stop_retired(old)
                if old.stream.is_idle:
                    self._stop_retired(old)

    def _stop_retired(self, outer: OuterContainer) -> None:
        if outer in self._retired:
            self._retired.remove(outer)
            self._stopping.start(outer.stop())


def _image_of(layer: str) -> str:
    return f"{image.NAME}:{posixpath.basename(layer)}"


async def _start_outer(host: DockerHost, shown: Shown) -> OuterContainer:
    causes = []
    for profile in _apparmor_profiles(host.info):
        sources = shown.sources()
        try:
            outer = await OuterContainer.start(host, sources, profile)
        except Unavailable as error:
            causes.append(str(error))
            if "apparmor" in causes[-1].lower():
                continue
            break
        if not (path := shown.replaced(sources)):
            return outer
        await outer.stop()
        raise Unavailable(f"{path} was replaced just as the container started")
    raise Unavailable("; then: ".join(causes))


def _apparmor_profiles(info: dict[str, Any]) -> tuple[str, ...]:
    """The likelier one comes first, since each try takes a container."""
    if not any("apparmor" in option for option in info.get("SecurityOptions") or ()):
        return ("",)
    ubuntu = re.match(r"Ubuntu (\d+)", info.get("OperatingSystem") or "")
    return rights.APPARMOR_PROFILES[:: -1 if ubuntu and int(ubuntu[1]) >= 24 else 1]
