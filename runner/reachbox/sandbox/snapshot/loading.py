"""Puts a snapshot into a new container, ahead of the run's own files and code."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from reachbox.errors import BadRequest
from reachbox.sandbox.backends.base import Container
from reachbox.sandbox.backends.channel import chunks
from reachbox.sandbox.request import INTERPRETER, RunRequest, check_room
from reachbox.sandbox.result import Result, Status
from reachbox.sandbox.snapshot.contents import Reader
from reachbox.sandbox.snapshot.origin import Origin, refusal
from reachbox.sandbox.snapshot.report import StateReport
from reachbox.units import MIB, format_size
from reachbox_guest import wire

_LEAST_SECONDS = 10  # for loading, however short the run's own timeout is
_A_SECOND = 32 * MIB  # of state, for which it gets one more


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
        """For the snapshot alone. The run's own files may replace some of it, and say so if they do not fit."""
        limits = self._request.limits
        check_room(self.origin.details.room * self._has_files, limits)
        if self.copied > int(limits.memory) - INTERPRETER:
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
            fields["load"] = {"timeout": self.seconds, "env": own, "mapped": bool(self.mapped)}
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
