"""What every backend offers."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from reachbox.concurrency.timeouts import while_awake
from reachbox.config.limits import Limits
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.channel import Broken, Ready, SupervisorChannel, TemplateContents, parse
from reachbox.sandbox.backends.packages import Additions
from reachbox_guest import layout, wire

_SECONDS_TO_START = 120
OTHER_VERSION = "the image is from another version of Reachbox; rebuild it: reachbox image build"


@dataclass(frozen=True)
class Spec:
    """All that shapes a container before it has a run. Containers of one spec are interchangeable."""

    memory: int
    cpus: float
    pids: int
    tmp: int
    work: int
    home: int
    threads: int
    template: str  # its steps
    layer: str | None  # from Backend.layer
    sampled: bool
    overlay: str = ""  # the kind that the mounter is to put over its /work
    mapped: bool = False  # it may ask a mounter for a snapshot's state
    user_home: bool = False  # /home/user is to be the working folder itself, and no link to it

    @classmethod
    def of(cls, limits: Limits, layer: str | None = None, *, sampled: bool = False, adding: bool = False) -> "Spec":
        """``adding``: pip may add packages. They go in the home folder, which then only the memory limits."""
        memory, tmp, work = int(limits.memory), int(limits.tmp), int(limits.work)
        home = max(tmp, memory) if adding else tmp
        return cls(memory, limits.cpus, limits.pids, tmp, work, home, limits.threads, layout.BARE, layer, sampled)


@dataclass(frozen=True)
class Autopsy:
    """What the backend knows of a container whose supervisor did not report."""

    out_of_memory: bool = False
    cause: str = ""


class Container(Protocol):
    channel: SupervisorChannel
    # The data folder or a mount, if its path on the host leads elsewhere than when this container started.
    replaced: Callable[[], Path | None]

    def connection(self, label: bytes) -> socket.socket | None:
        """The host's end of a connection that the supervisor announced."""

    def tunnel(self, kind: int, payload: bytes) -> None:
        """Take a frame that carries such a connection's bytes."""

    async def favour(self) -> None:
        """Give it the larger share of any core that it has to share, if the backend can. Its CPU limit still holds."""

    async def autopsy(self) -> Autopsy:
        """Kill it, and say how it had fared."""

    def close(self) -> None:
        """Destroy it. This returns at once; the backend finishes off the caller's path."""


class Backend(Protocol):
    name: str
    cores: int
    memory: int

    async def start(self, spec: Spec, *, ahead: bool) -> Container:
        """A new container, whose supervisor may not be ready yet. ``ahead``: no caller is waiting for it."""

    async def layer(self, additions: Additions) -> str:
        """Install wheels on top of the sandbox's packages, once, and name the outcome."""

    async def bundle(self, layer: str, beneath: str | None) -> Path:
        """A file with the packages that ``layer`` has, and another layer or the sandbox itself has not."""

    async def close(self) -> None:
        """Return when nothing of any container is left."""


async def wait_until_ready(container: Container) -> Ready:
    try:
        async with while_awake(_SECONDS_TO_START):
            kind, payload = await container.channel.receive()
        ready = parse(payload, Ready) if kind == wire.READY else Ready(version=0)
    except (Broken, TimeoutError) as error:
        autopsy = await container.autopsy()
        cause = "its memory limit is too low" if autopsy.out_of_memory else autopsy.cause or str(error)
        if "No module named 'reachbox_guest." in cause:
            raise Unavailable(OTHER_VERSION) from None
        raise Unavailable(f"the container did not start: {cause or 'it gave no answer'}") from None
    if ready.version != wire.VERSION:
        raise Unavailable(OTHER_VERSION)
    return ready


async def contents_of(container: Container, *, installed: bool = False) -> TemplateContents:
    """What the template of an unused container has loaded, or else every module that a template could."""
    await container.channel.send(wire.frame(wire.DESCRIBE, b"installed" * installed))
    try:
        async with while_awake(_SECONDS_TO_START):
            return parse((await container.channel.receive())[1], TemplateContents)
    except (Broken, TimeoutError) as error:
        raise Unavailable(f"the container did not say what it holds: {error or 'it gave no answer'}") from None
