"""The jobs under way, so that each can be cancelled wherever it has got to."""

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

    async def track(self, job: Run, work: Callable[[Engine, Run], Awaitable[Result]] = Engine.run) -> Result:
        task = asyncio.current_task()
        assert task
        if self._closed:
            raise ReachboxError("this runner is closed; make a new one")
        if job.cancelled:
            return job.never_ran(self._backend())
        self._tasks[job] = task
        self._empty.clear()
        try:
            return await work(await self.engine(), job)
        except asyncio.CancelledError:
            if job in self._withdrawn and not task.uncancel():
                return job.never_ran(self._backend())
            raise
        finally:
            del self._tasks[job]
            self._withdrawn.discard(job)
            if not self._tasks:
                self._empty.set()

    def cancel(self, job: Run) -> None:
        if not job.cancel() and job in self._tasks and job not in self._withdrawn:
            self._withdrawn.add(job)
            self._tasks[job].cancel()

    async def close(self, patience: float) -> None:
        """Cancel every job, and give each time to bring back what it has."""
        self._closed = True
        for job in [*self._tasks]:
            self.cancel(job)
        if self._tasks:
            await asyncio.wait([waiting := asyncio.ensure_future(self._empty.wait())], timeout=patience)
            waiting.cancel()
