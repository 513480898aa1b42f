"""The runs under way, so that each can be cancelled wherever it has got to."""

import asyncio
from collections.abc import Awaitable, Callable

from reachbox.errors import ReachboxError
from reachbox.sandbox.execution.engine import Engine
from reachbox.sandbox.execution.run import Run
from reachbox.sandbox.result import Result


class ActiveRuns:
    def __init__(self, engine: Callable[[], Awaitable[Engine]], backend: Callable[[], str]) -> None:
        self.engine, self._backend = engine, backend
        self._tasks: dict[Run, asyncio.Task[object]] = {}
        self._withdrawn: set[Run] = set()
        self._empty = asyncio.Event()
        self._closed = False

    async def track(self, run: Run, work: Callable[[Engine, Run], Awaitable[Result]] = Engine.run) -> Result:
        task = asyncio.current_task()
        assert task
        if self._closed:
            raise ReachboxError("this runner is closed; make a new one")
        if run.cancelled:
            return run.never_ran(self._backend())
        self._tasks[run] = task
        self._empty.clear()
        try:
            return await work(await self.engine(), run)
        except asyncio.CancelledError:
            if run in self._withdrawn and not task.uncancel():
                return run.never_ran(self._backend())
            raise
        finally:
            del self._tasks[run]
            self._withdrawn.discard(run)
            if not self._tasks:
                self._empty.set()

    def cancel(self, run: Run) -> None:
        if not run.cancel() and run in self._tasks and run not in self._withdrawn:
            self._withdrawn.add(run)
            self._tasks[run].cancel()

    async def close(self, patience: float) -> None:
        """Cancel every run, and give each time to bring back what it has."""
        self._closed = True
        for run in [*self._tasks]:
            self.cancel(run)
        if self._tasks:
            await asyncio.wait([waiting := asyncio.ensure_future(self._empty.wait())], timeout=patience)
            waiting.cancel()
