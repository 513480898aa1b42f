"""``AsyncSession``: opt-in state. One container serves cell after cell."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Unpack

from reachbox.config.limits import Limits
from reachbox.errors import BadRequest, ContainerLost, SessionEnded
from reachbox.sandbox.backends.base import Container
from reachbox.sandbox.execution.active_runs import ActiveRuns
from reachbox.sandbox.execution.engine import Engine
from reachbox.sandbox.execution.run import Run
from reachbox.sandbox.execution.session_memory import Held
from reachbox.sandbox.request import CellOptions, ContainerOptions, RunRequest
from reachbox.sandbox.result import Result
from reachbox.sandbox.stream import AsyncStream


class AsyncSession(AbstractAsyncContextManager["AsyncSession"]):
    """One container that runs cells in turn. A cell that times out or is cancelled is interrupted."""

    def __init__(
        self,
        limits: Limits,
        options: ContainerOptions,
        idle_timeout: float,
        runs: ActiveRuns,
        open_sessions: "set[AsyncSession]",
    ) -> None:
        if not idle_timeout > 0:
            raise BadRequest(f"idle_timeout must be above 0, not {idle_timeout!r}")
        self._limits = RunRequest("", limits, **options).limits
        self._options, self._idle_timeout = options, idle_timeout
        self._runs, self._open_sessions = runs, open_sessions
        self._turn = asyncio.Lock()
        self._cells: dict[Run, asyncio.Task[Result]] = {}
        self._held: tuple[Container, Held] | None = None
        self._idle: asyncio.TimerHandle | None = None
        self.ended: str | None = None  # why, once it has

    async def run(self, code: str | bytes, *, remove: Sequence[str] = (), **options: Unpack[CellOptions]) -> Result:
        """Runs one cell. First ``files`` are added to /work, and the files named in ``remove`` are deleted."""
        return await self._execute(self._cell(code, remove, options))

    def stream(self, code: str | bytes, *, remove: Sequence[str] = (), **options: Unpack[CellOptions]) -> AsyncStream:
        """Runs one cell, and yields its output and displays as they happen, and then its result."""
        return AsyncStream(self._cell(code, remove, options), self._execute, self._runs.cancel)

    async def close(self) -> None:
        """Cancels any cell that is running, and destroys the container."""
        self.ended = self.ended or "it was closed"
        self._stop_waiting_for_readers()
        for run in self._cells:
            self._runs.cancel(run)
        if self._cells:
            _, stuck = await asyncio.wait(self._cells.values(), timeout=5)
            for cell in stuck:
                cell.cancel()
        self._end(self.ended)

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _cell(self, code: str | bytes, remove: Sequence[str], options: CellOptions) -> Run:
        return Run(RunRequest(code, self._limits, remove=remove, **self._options, **options), cell=True)

    async def _execute(self, run: Run) -> Result:
        """The cell has a task of its own: if the caller gives up, it is interrupted and still read to its end."""
        self._stop_waiting_for_readers()  # whoever waits for this cell may be the reader of an earlier one
        cell = self._cells[run] = asyncio.create_task(self._runs.track(run, self._play))
        cell.add_done_callback(lambda _: self._cells.pop(run))
        try:
            return await asyncio.shield(cell)
        except asyncio.CancelledError:
            self._runs.cancel(run)
            cell.add_done_callback(lambda _: cell.cancelled() or cell.exception())
            raise

    async def _play(self, engine: Engine, run: Run) -> Result:
        async with self._turn:
            if self.ended:
                raise self._gone()
            if self._idle:
                self._idle.cancel()
            try:
                if self._held:
                    result = await engine.resume(run, self._held[0])
                else:
                    result = await engine.run(run, keep=partial(self._keep, engine))
            except ContainerLost as error:
                self._end(str(error))
                raise
            except SessionEnded as error:
                self._end(str(error))
                raise self._gone() from None
            finally:
                if self._held:
                    reason = f"it was idle for {self._idle_timeout:g} s"
                    self._idle = asyncio.get_running_loop().call_later(self._idle_timeout, self._end, reason)
            if run.container_lost:
                self._end(f"its container was destroyed after {result.status}")
                return replace(result, state_kept=False)
            return result

    def _stop_waiting_for_readers(self) -> None:
        for events in filter(None, (run.events for run in self._cells)):
            events.stop_waiting()

    def _gone(self) -> SessionEnded:
        return SessionEnded(f"this session has ended, and its state is gone: {self.ended}; start a new one")

    def _keep(self, engine: Engine, container: Container) -> None:
        self._held = container, engine.admission.hold(int(self._limits.memory))
        self._open_sessions.add(self)

    def _end(self, reason: str) -> None:
        self.ended = self.ended or reason
        self._open_sessions.discard(self)
        if self._idle:
            self._idle.cancel()
        if self._held:
            (container, memory), self._held = self._held, None
            container.close()
            memory.release()
