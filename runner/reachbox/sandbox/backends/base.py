"""What every backend offers."""

import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from reachbox.config.limits import Limits
from reachbox.sandbox.backends.channel import SupervisorChannel


@dataclass(frozen=True)
class Spec:
    """All that shapes a container before it has a job. Containers of one spec are interchangeable."""

    memory: int
    cpus: float
    pids: int
    tmp: int
    work: int
    threads: int
    preload: str
    layer: str | None  # from Backend.layer
    sampled: bool

    @classmethod
    def of(cls, limits: Limits, preload: str, layer: str | None = None, *, sampled: bool = False) -> "Spec":
        memory, tmp, work = int(limits.memory), int(limits.tmp), int(limits.work)
        return cls(memory, limits.cpus, limits.pids, tmp, work, limits.threads, preload, layer, sampled)


@dataclass(frozen=True)
class Autopsy:
    """What the backend knows of a container whose supervisor did not report."""

    out_of_memory: bool = False
    cause: str = ""


class Container(Protocol):
    link: SupervisorChannel

    def connection(self, label: bytes) -> socket.socket | None:
        """The host's end of a connection that the supervisor announced."""

    def tunnel(self, kind: int, payload: bytes) -> None:
        """Take a frame that carries such a connection's bytes."""

    def replaced(self) -> Path | None:
        """The data folder or a mount, if its path on the host leads elsewhere than when this container started."""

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

    async def layer(self, packages: tuple[str, ...]) -> str:
        """Install wheels on top of the sandbox's packages, once, and name the outcome."""

    async def close(self) -> None:
        """Return when nothing of any container is left."""
