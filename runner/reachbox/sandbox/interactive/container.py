"""The session beneath an interactive one. It takes the container, holds its memory, and saves and loads it."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from reachbox.errors import ContainerLost, SessionEnded
from reachbox.sandbox.execution.admission import Admission
from reachbox.sandbox.execution.run import Run
from reachbox.sandbox.request import RunRequest
from reachbox.sandbox.result import Result, Status
from reachbox.sandbox.session import AsyncSession
from reachbox.sandbox.snapshot.storage import SnapshotStorage

if TYPE_CHECKING:
    from reachbox.sandbox.interactive.busy_period import BusyPeriod
    from reachbox.sandbox.snapshot.origin import Origin

# Its first call is often to write a file, which says nothing of the code to come. Most such code uses this.
_LIKELY = b"\nimport pandas"
_FIRST_CALLS_S = 0.1


class _FirstRun(Run):
    """It only starts the interpreter. The caller's first calls follow, so the pool replaces the container later."""

    def __init__(self, request: RunRequest) -> None:
        super().__init__(request, cell=True)
        self.has_code, self.interactive = False, True
        self.source += _LIKELY
        self._steps: list[Callable[[], None]] = []

    def when_answered(self, step: Callable[[], None]) -> None:
        self._steps.append(step)
        asyncio.get_running_loop().call_later(_FIRST_CALLS_S, self.wait_no_longer)

    def wait_no_longer(self) -> None:
        while self._steps:
            self._steps.pop()()


class InteractiveContainer(AsyncSession):
    admission: Admission  # once it has begun
    _pinned = False
    _first: _FirstRun | None = None

    @property
    def subject(self) -> str:
        return self._subject

    @property
    def storage(self) -> SnapshotStorage:
        return self._storage

    async def begin(self, origin: "str | Origin | None", code: str, env: Mapping[str, str]) -> None:
        """Takes a container that suits ``code``, and starts its default interpreter from ``origin``."""
        self._origin = origin
        run = self._first = _FirstRun(RunRequest(code, self._limits, env=env, **self._options))
        result = await self._execute(run)
        if self.ended and result.status == Status.CANCELLED:
            raise self.gone()
        if result.status != Status.OK or not self._held:
            cause = " ".join(result.stderr.split())[-500:] or result.status
            self._end(message := f"the container did not start: {cause}")
            raise ContainerLost(message)
        self._untold = {}  # its session says that, and later snapshots do not lack it
        self.admission = (await self._runs.engine()).admission

    def request(self, env: Mapping[str, str]) -> RunRequest:
        """For a busy period."""
        return RunRequest("", self._limits, env=env, **self._options)

    async def play(self, period: "BusyPeriod") -> Result:
        return await self._execute(period)

    def pin(self, pinned: bool) -> None:
        """While it is pinned it cannot sleep, so a run that needs its memory is refused and does not wait."""
        if self._held and pinned != self._pinned:
            container, old = self._held
            self._pinned = pinned
            self._held = container, self.admission.hold(old.memory, None if pinned else self.on_memory_needed)
            old.release()
            self.stay_awake()

    def gone(self) -> SessionEnded:
        return self._gone()

    def _release(self) -> None:
        super()._release()
        if self._first:
            self._first.wait_no_longer()
