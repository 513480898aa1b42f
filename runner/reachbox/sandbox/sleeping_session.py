"""A session that is kept as a snapshot while it is idle, and wakes at its next cell."""

from functools import partial
from typing import Any

from reachbox.errors import BadRequest, ReachboxError, SessionEnded, SnapshotFailed
from reachbox.sandbox.execution.engine import Engine
from reachbox.sandbox.execution.run import Run
from reachbox.sandbox.result import Result
from reachbox.sandbox.session import AsyncSession


class SleepingSession(AsyncSession):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self._options.get("lower"):
            raise BadRequest("a session with a mounted workspace cannot set sleep")
        self.on_memory_needed = partial(self._on_idle, None)
        self._slept_in: str | None = None  # the id of its snapshot
        self._cells_run = 0
        self._falling_asleep = False

    @property
    def asleep(self) -> bool:
        return bool(self._slept_in and not self.ended)

    async def close(self) -> None:
        """The snapshot of one that failed to wake is left, so that its files can be read."""
        if self.asleep:
            self._discard_snapshot()
        await super().close()

    async def _play_cell(self, engine: Engine, run: Run) -> Result:
        self._cells_run += not run.saves
        if not self._slept_in:
            return await super()._play_cell(engine, run)
        from reachbox.snapshots import SnapshotNotFound

        run.request.inherit_all()
        try:
            result = await super()._play_cell(engine, run)
        except SnapshotNotFound:
            raise SessionEnded("the snapshot in which it slept has expired or been deleted") from None
        if self.loaded:
            self._discard_snapshot()
        return result

    def _on_idle(self, reason: str | None) -> None:
        """With no reason, its memory is needed."""
        if self._held and not (self._falling_asleep or self._turn.locked() or self.ended):
            self._falling_asleep = True
            self._background.start(self._fall_asleep(reason))

    async def _fall_asleep(self, reason: str | None) -> None:
        cells_run = self._cells_run
        try:
            snapshot = await self._snapshot(to_sleep=True)
        except ReachboxError as error:
            lost = isinstance(error, SnapshotFailed) and not error.state_kept
            if lost or (reason and self._is_idle_since(cells_run)):
                self._end(f"{reason or 'its memory was needed'}, and it could not sleep ({error})")
            elif self._held:
                self._held[1].pin()
        else:
            if self._is_idle_since(cells_run):
                self._origin = self._slept_in = snapshot.id
                self._release()
            else:
                await self._storage.discard(self._subject, snapshot.id)
        finally:
            self._falling_asleep = False
            self.stay_awake()

    def _is_idle_since(self, cells_run: int) -> bool:
        return cells_run == self._cells_run and not (self._turn.locked() or self.ended)

    def _discard_snapshot(self) -> None:
        if self._slept_in:
            self._background.start(self._storage.discard(self._subject, self._slept_in))
            self._slept_in = None
