"""The host's end of the channel to a supervisor. What arrives is hostile: every frame is capped and checked."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator
from typing import Annotated, Literal, TypeVar

import msgspec

from reachbox.sandbox.backends.links import Link, SocketLink
from reachbox.spool import Contents
from reachbox_guest import names, wire

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Text = Annotated[str, msgspec.Meta(max_length=2048)]
Row = tuple[float, Count, Count, Count, Count, Count, Count, Count]


class Broken(Exception):
    """The channel closed, or carried something that no supervisor sends."""


class Ready(msgspec.Struct):
    version: int
    data: list[Text] = []
    born: float = 0  # when its root template started


class TemplateContents(msgspec.Struct):
    modules: list[str]
    memory: Count = 0
    # Topic -> a sample of the pages that a container copies to get ready for it, and of the code that it maps.
    copied: dict[str, frozenset[int]] = {}
    mapped: dict[str, frozenset[int]] = {}
    sample_bytes: Count = 0  # what one of those pages stands for


class Done(msgspec.Struct, forbid_unknown_fields=True):
    exit_code: Annotated[int, msgspec.Meta(ge=0, le=255)]
    stopped_by: Literal["time", "cancel"] | None
    wall: Annotated[float, msgspec.Meta(ge=0, le=1e9)]
    state_kept: bool = False
    oom_kills: Count = 0
    refused_forks: Count = 0
    cpu_ns: Count | None = None
    peak_memory: Count | None = None
    peak_pids: Count | None = None
    disk_full: bool = False
    outside_work: Annotated[list[Text], msgspec.Meta(max_length=100)] = []
    dropped: bool = False
    skipped: Annotated[list[tuple[Text, Text]], msgspec.Meta(max_length=2000)] = []
    deleted: list[Text] = []
    deleted_folders: list[Text] = []
    moved: Annotated[list[tuple[Text, Text]], msgspec.Meta(max_length=names.MAX_ENTRIES)] = []
    rewritten: list[Text] = []
    lost_writes: list[Text] = []
    signalled: bool = False
    complete: bool = False
    samples: Annotated[list[Row], msgspec.Meta(max_length=1000)] = []


def parse(payload: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(payload, type=kind)
    except (ValueError, RecursionError) as error:
        raise Broken(f"it sent a malformed report ({str(error)[:200]})") from None


class SupervisorChannel:
    def __init__(self, link: Link | socket.socket) -> None:
        self._link = SocketLink(link) if isinstance(link, socket.socket) else link
        self._frames = wire.Frames(wire.MAX_FRAME)
        self._sending = asyncio.Lock()

    async def send(self, frames: bytes) -> None:
        """A failure is not raised here: the receiving side finds out why, and says so."""
        async with self._sending:
            with contextlib.suppress(OSError):
                await self._link.send(frames)

    async def receive(self) -> tuple[int, bytes]:
        try:
            while (frame := self._frames.next()) is None:
                data = await self._link.receive()
                if not data:
                    raise Broken("its channel closed")
                self._frames.feed(data)
                if len(data) > 4096:
                    await asyncio.sleep(0)  # a socket that is never empty would starve every other run
        except OSError:
            raise Broken("its channel closed") from None
        except ValueError as error:
            raise Broken(f"it sent {error}") from None
        if frame[0] == wire.REFUSED:
            raise Broken(one_line(frame[1]))
        return frame

    def begin_run(self) -> None:
        """A run is about to be sent. This and `outcome` are for a container that the host has to measure."""

    def outcome(self, payload: bytes) -> Done:
        return parse(payload, Done)

    def close(self) -> None:
        self._link.close()


def chunks(kind: int, data: Contents) -> Iterator[bytes]:
    for start in range(0, len(data), wire.CHUNK):
        yield wire.frame(kind, data[start : start + wire.CHUNK])


def one_line(text: bytes) -> str:
    return "".join(filter(str.isprintable, " ".join(text[-1000:].decode(errors="replace").split())))
