"""The runner's side of a keeper, on this kernel or in an outer container. Any system can import it."""

import asyncio
import contextlib
import itertools
import json
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from reachbox.config.limits import Limits
from reachbox.config.settings import Settings
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.base import Autopsy, Spec, wait_until_ready
from reachbox.sandbox.backends.channel import Broken, SupervisorChannel, one_line
from reachbox.sandbox.backends.links import PACKETS, STREAM, Link
from reachbox.sandbox.backends.mounter_client import MounterClient
from reachbox.sandbox.host.data import HostPath, Shown

# Forks share their template's hash seed and address layout, so a template is replaced after this much use.
TEMPLATE_SECONDS, TEMPLATE_CLONES = 600, 5000


def keeper_settings(settings: Settings) -> dict[str, Any]:
    """The part of a keeper's view that is the same wherever it runs."""
    return {"template_life": (TEMPLATE_SECONDS, TEMPLATE_CLONES)}


class KeeperProcess(Protocol):
    control: Link

    async def stop(self) -> None:
        """Return when it and its containers are gone."""


K = TypeVar("K", bound=KeeperProcess)


class KeeperBackend(ABC, Generic[K]):
    """Asks a keeper for containers, and replaces one that has died."""

    def __init__(self, keeper: K, view: dict[str, Any], shown: Shown) -> None:
        self.keeper, self._view, self._shown = keeper, json.dumps(view).encode(), shown
        self._asking = asyncio.Lock()
        self._closed = False
        self._numbers = itertools.count()  # of containers

    async def start(self, spec: Spec, *, ahead: bool) -> "NativeContainer":
        sources = self._shown.sources()
        return await self._start(spec, sources, sources)

    async def ask(self, packet: bytes, *kinds: int) -> list[Link]:
        """Send the keeper a packet, with one end of a new socket of each kind. Returns the other ends."""
        async with self._asking:
            self._require_open()
            try:
                return await self.keeper.control.send_with(packet, *kinds)
            except ConnectionError:
                await (await self._replace_keeper()).stop()
                return await self.keeper.control.send_with(packet, *kinds)

    async def mounter(self, kinds: Sequence[str]) -> Link:
        """Start the process that mounts workspaces with the first of these kinds that works, or the one for states."""
        return (await self.ask(json.dumps({"mounter": kinds}).encode(), STREAM))[0]

    async def open_mounter(self, kinds: Sequence[str]) -> MounterClient:
        await (client := MounterClient(await self.mounter(kinds))).greet()
        return client

    async def close(self) -> None:
        async with self._asking:
            self._closed = True
            await self.keeper.stop()

    @abstractmethod
    async def _start_keeper(self) -> K: ...

    async def _start(self, spec: Spec, sources: dict[str, HostPath], seen: dict[str, HostPath]) -> "NativeContainer":
        """``seen``: the sources as the keeper finds them."""
        wanted = vars(spec) | {"sources": seen, "number": (number := next(self._numbers))}
        channel, lifeline = await self.ask(json.dumps(wanted).encode(), STREAM, PACKETS)
        replaced, favour = partial(self._shown.replaced, sources), partial(self._favour, number)
        return NativeContainer(SupervisorChannel(channel), lifeline, self.keeper.control, replaced, favour)

    async def _favour(self, number: int) -> None:
        await self.ask(json.dumps({"favour": number}).encode())

    async def _send_view(self) -> None:
        await self.keeper.control.send_with(self._view)

    async def _replace_keeper(self) -> K:
        """Returns the old one."""
        old, self.keeper = self.keeper, await self._start_keeper()
        with contextlib.suppress(ConnectionError):  # the next packet finds out
            await self._send_view()
        return old

    async def _prove_start(self, settings: Settings) -> None:
        """So that ``auto`` passes over a backend on which no container starts."""
        limits = Limits(cpus=min(settings.sandbox.limits.cpus, 1))
        container = await self.start(Spec.of(limits), ahead=False)
        try:
            await wait_until_ready(container)
        finally:
            container.close()

    def _require_open(self) -> None:
        if self._closed:
            raise Unavailable("the runner has closed")


class NativeContainer:
    def __init__(
        self,
        channel: SupervisorChannel,
        lifeline: Link,
        keeper: Link,
        replaced: Callable[[], Path | None],
        favour: Callable[[], Awaitable[None]],
    ) -> None:
        self.channel, self._lifeline, self._keeper = channel, lifeline, keeper
        self.replaced, self._favour = replaced, favour

    async def favour(self) -> None:
        await self._favour()

    def connection(self, label: bytes) -> socket.socket | None:
        """The supervisor has put the connection's own descriptor on the lifeline."""
        try:
            return self._lifeline.take_socket()
        except ValueError as error:
            raise Broken(str(error)) from None

    def tunnel(self, kind: int, payload: bytes) -> None:
        raise Broken(f"it sent an unexpected frame (kind {kind})")

    async def autopsy(self) -> Autopsy:
        with contextlib.suppress(OSError):  # TimeoutError is one too
            self._lifeline.finish()
            async with asyncio.timeout(10):
                while message := await self._lifeline.receive():
                    if message.startswith(b"!"):
                        return Autopsy(True) if message == b"!out of memory" else Autopsy(cause=one_line(message[1:]))
                await self._ping_keeper()
        return Autopsy()

    async def _ping_keeper(self) -> None:
        """Return when it has answered or refuses packets. A dying keeper would swallow the run's second attempt too."""
        (echo,) = await self._keeper.send_with(b"{}", STREAM)
        with contextlib.closing(echo):
            await echo.receive()

    def close(self) -> None:
        self.channel.close()
        self._lifeline.close()
