"""Puts a snapshot into a new container, ahead of the run's own files and code."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from reachbox.errors import BadRequest, SnapshotRefused
from reachbox.sandbox.backends.base import Container
from reachbox.sandbox.backends.channel import chunks
from reachbox.sandbox.request import INTERPRETER, RunRequest, check_room
from reachbox.sandbox.result import Result, Status
from reachbox.sandbox.snapshot.contents import Reader
from reachbox.sandbox.snapshot.details import Details
from reachbox.sandbox.snapshot.report import StateReport
from reachbox.sandbox.snapshot.storage import SnapshotStorage
from reachbox.units import MIB, format_size
from reachbox_guest import wire

if TYPE_CHECKING:
    from reachbox.snapshots import SnapshotInfo, Snapshots

_LEAST_SECONDS = 10  # for loading, however short the run's own timeout is
_A_SECOND = 32 * MIB  # of state, for which it gets one more


@dataclass(frozen=True)
class Origin:
    """A snapshot that is about to be loaded."""

    id: str  # empty if it is only in memory
    details: Details
    skipped: Mapping[str, str]
    state_size: int
    open: Callable[[], contextlib.AbstractAsyncContextManager[Reader]]

    @classmethod
    def stored(cls, snapshots: "Snapshots", subject: str, info: "SnapshotInfo") -> "Origin":
        try:
            details = msgspec.convert(info.details, Details)
        except msgspec.ValidationError:
            raise refusal(info.id, "it is from another version of Reachbox") from None
        return cls(info.id, details, info.skipped, info.state_size, partial(_reading, snapshots, subject, info.id))


class Loading:
    """One run's start from a snapshot."""

    def __init__(self, origin: Origin, request: RunRequest, cell: bool) -> None:
        self.origin, self._request = origin, request
        self.has_state = cell or request.lang == "python"
        self.mapped: str | None = None  # the name under which the mounter holds the state; if none, that is copied
        self.names: list[str] = []  # of the files and folders that were sent
        self.seconds = max(request.limits.timeout, _LEAST_SECONDS) + origin.state_size / _A_SECOND
        self._has_files = request.snapshot_files and origin.details.entries > 0
        self._report: StateReport | None = None

    @property
    def loaded(self) -> bool:
        return not self.has_state or bool(self._report and self._report.failure is None)

    @property
    def imports(self) -> bytes:
        """What loading the state comes to, as a script."""
        return "".join(f"import {name}\n" for name in self.origin.details.modules if self.has_state).encode()

    @property
    def copied(self) -> int:
        """The bytes that the container is sent, and holds in its memory."""
        return self.origin.details.room * self._has_files + self.origin.state_size * self._copies_state

    @property
    def _copies_state(self) -> bool:
        return self.has_state and not self.mapped

    def check_room(self) -> None:
        limits, own = self._request.limits, self._request.size
        check_room(self.origin.details.room * self._has_files + own, limits)
        if self.copied + own > int(limits.memory) - INTERPRETER:
            raise BadRequest(
                f"a copy of the snapshot takes {format_size(self.copied)} of the {limits.describe('memory')} of "
                "memory; raise the memory limit"
            )

    async def send(self, container: Container) -> None:
        self._report = None
        if self.mapped:
            await container.channel.send(wire.frame(wire.MAP, self.mapped.encode()))
        if self._has_files or self._copies_state:
            async with self.origin.open() as reader:
                waiting = bytearray()
                async for frame in self._frames(reader):
                    waiting += frame
                    if len(waiting) >= wire.CHUNK:
                        await container.channel.send(bytes(waiting))
                        waiting.clear()
                await container.channel.send(bytes(waiting))

    def amend(self, fields: dict[str, Any]) -> None:
        """The run's description."""
        if self.has_state:
            details, own = self.origin.details, fields["env"]
            fields["load"] = {"timeout": self.seconds, "env": own}
            fields |= {"env": details.startup | own, "hints": details.hints(fields["hints"])}

    def hear(self, payload: bytes) -> None:
        """Only the first report counts, since that comes before the run's own code."""
        self._report = self._report or StateReport.parse(payload)

    def conclude(self, result: Result) -> Result:
        if self.loaded:
            return replace(
                result, not_restored={**self.origin.skipped, **(self._report.skipped if self._report else {})}
            )
        if result.status == Status.CANCELLED or ("disk" in result.limits_hit and not result.usage.wall_ms):
            return replace(result, state_kept=result.state_kept if result.state_kept is None else True)
        raise refusal(self.origin.id, self._cause(result))

    def _cause(self, result: Result) -> str:
        if result.status == Status.TIMEOUT:
            return f"loading took over {self.seconds:.0f} s"
        if result.status == Status.OUT_OF_MEMORY:
            return f"it needs more than the {self._request.limits.describe('memory')} of memory"
        if self._report and self._report.failure:
            return self._report.failure
        return f"the interpreter ended with code {result.exit_code} while it loaded"

    async def _frames(self, reader: Reader) -> AsyncIterator[bytes]:
        if self._has_files:
            entries = await reader.entries()
            self.names = [entry.path for entry in entries]
            for entry in entries:
                yield wire.frame(wire.ATTRIBUTES, wire.STAT.pack(entry.mode, entry.mtime_ns) + entry.path.encode())
            for entry in (entry for entry in entries if not entry.is_folder):
                yield wire.frame(wire.FILE, entry.path.encode())
                async for piece in reader.read(entry):
                    for frame in chunks(wire.DATA, piece):
                        yield frame
            yield wire.frame(wire.SETTLE)
        if self._copies_state:
            yield wire.frame(wire.STATE)
            async for piece in reader.state():
                for frame in chunks(wire.STATE, piece):
                    yield frame


@contextlib.asynccontextmanager
async def prepared(
    origin: str | Origin, request: RunRequest, cell: bool, storage: SnapshotStorage, allowed: Sequence[str]
) -> AsyncIterator[Loading]:
    """Finds the run's snapshot, and gives the run its limits and packages."""
    if isinstance(origin, str):
        snapshots = await storage.open()
        origin = Origin.stored(snapshots, request.subject, await snapshots.get(request.subject, origin))
    request.inherit(origin.details.inherited_limits(), origin.details.inherited_packages(allowed))
    loading = Loading(origin, request, cell)
    loading.check_room()
    yield loading


def refusal(snapshot_id: str, cause: str) -> SnapshotRefused:
    if not snapshot_id:
        return SnapshotRefused(f"the session's copy cannot be loaded: {cause}")
    return SnapshotRefused(
        f"the snapshot {snapshot_id} cannot be loaded: {cause}; no code ran, and its files still open"
    )


@contextlib.asynccontextmanager
async def _reading(snapshots: "Snapshots", subject: str, snapshot_id: str) -> AsyncIterator[Reader]:
    from reachbox.snapshots import SnapshotDamaged

    try:
        async with snapshots.open(subject, snapshot_id) as reader:
            yield reader
    except SnapshotDamaged as error:
        raise SnapshotRefused(f"{error}; no code ran") from None
