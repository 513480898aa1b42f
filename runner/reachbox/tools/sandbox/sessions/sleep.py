"""The sessions that are awake in this process, and when each goes to sleep.

Whatever is done to a session is done in its turn, so a call that arrives meanwhile waits, and then wakes it.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from reachbox.calls.adapter import Services
from reachbox.concurrency.tasks import Background, to_the_end
from reachbox.errors import BadRequest, ReachboxError, SnapshotFailed, Unavailable
from reachbox.snapshots import SessionName
from reachbox.store import StoreError
from reachbox.tools.sandbox.sessions.awake import AwakeSession
from reachbox.tools.sandbox.sessions.rows import SessionId, SessionRow, SessionTable

logger = logging.getLogger("reachbox.sandbox")

STOP_S = 30  # for all of them to fall asleep when the process stops
_RETRIES, _RETRY_S = 10, 60  # for an idle session while the storage is down or full
_REUSED_FOR = 0.001  # of its expiry, after which a snapshot is written again although no cell has run


@dataclass
class _Hold:
    session: AwakeSession
    before: SessionRow | None  # what it goes back to if no cell runs
    saved_after: int = 0  # the number of cells that its latest snapshot has seen
    saved_at: float = 0
    asked_in: int | None = None  # the turn in or after which its memory was last asked for
    may_pass: bool = False  # the storage failed it, and not its own variables
    problem: str | None = None  # why it could not be saved, if no call has come since
    spared: str | None = None  # the same, if that was when its memory was needed
    idle: asyncio.TimerHandle | None = None


class AwakeSessions:
    def __init__(self, services: Services, table: SessionTable) -> None:
        self._services, self._table, self._settings = services, table, services.settings.sandbox
        self._holds: dict[SessionId, _Hold] = {}  # the least recently used first
        self._turns: WeakValueDictionary[SessionId | str, asyncio.Lock] = WeakValueDictionary()
        self._tasks = Background()
        self._stopping = False

    def turn(self, of: SessionId | str) -> asyncio.Lock:
        """A session's, or the one in which a subject makes room for another session."""
        return self._turns.setdefault(of, asyncio.Lock())

    @property
    def in_use(self) -> bool:
        return bool(self._holds) or any(turn.locked() for turn in self._turns.values())

    def all(self) -> list[AwakeSession]:
        return [hold.session for hold in self._holds.values()]

    def peek(self, session_id: SessionId) -> AwakeSession | None:
        return hold.session if (hold := self._holds.get(session_id)) else None

    async def get(self, session_id: SessionId) -> AwakeSession | None:
        """Once a cell whose caller has left has ended too."""
        if session := self.peek(session_id):
            await session.settled()
            if session.container.ended or not session.cells:
                await to_the_end(self._let_go(session), then_cancel=True)
        return self.peek(session_id)

    def check_open(self) -> None:
        if self._stopping:
            raise Unavailable("this process is stopping, so nothing was run; call again")

    def add(self, session: AwakeSession, before: SessionRow | None) -> None:
        self.check_open()
        self._holds[session.id] = _Hold(session, before)
        session.container.on_memory_needed = partial(self._memory_needed, session)

    async def used(self, session: AwakeSession) -> None:
        """At the end of a call's turn."""
        if hold := self._holds.pop(session.id, None):
            self._holds[session.id] = hold
            hold.problem = hold.spared = None
            self._wait_idle(hold, self._settings.session_idle, _RETRIES)
            if session.is_running:
                self._later(session, None)
            else:
                await self.get(session.id)

    async def make_room(self, subject: str) -> None:
        """Puts the least recently used to sleep, or the first to end its cell. None is lost for another's sake."""
        if not (most := self._settings.sessions):
            raise BadRequest("the operator allows no sessions; call without session, and keep what you need in files")
        problems: dict[AwakeSession, str] = {}
        while len(own := [each for each in self.all() if each.id.subject == subject]) >= most:
            if not (choices := [each for each in own if each not in problems]):
                raise BadRequest(
                    f"you may have {most} sessions awake, and none could be put to sleep: {problems[own[0]]}. "
                    "Use one of them, close one with end_session, or call without session"
                )
            session = await _first_turn([each for each in choices if not self._holds[each.id].problem] or choices)
            try:
                if await self.get(session.id) is session and (problem := await self.sleep(session)):
                    problems[session] = problem
            finally:
                session.turn.release()

    async def save(self, session: AwakeSession) -> str | None:
        """Brings its snapshot up to date. Returns why not, if it could not."""
        return await to_the_end(self._attempt(session, release=False), then_cancel=True)

    async def sleep(self, session: AwakeSession) -> str | None:
        """As ``save``, and then destroys its container. One that cannot be saved stays awake."""
        return await to_the_end(self._attempt(session, release=True), then_cancel=True)

    async def end(self, session: AwakeSession) -> None:
        """Without waiting for its turn."""
        await session.end()
        self._later(session, None)

    async def give_back(self, session_id: SessionId, before: SessionRow | None) -> None:
        """Leaves its row as it was before a call that ran nothing."""
        await (self._table.release(session_id, before.problem) if before else self.delete(session_id))

    async def delete(self, session_id: SessionId, seen: SessionRow | None = None) -> None:
        if snapshot := await self._table.delete(session_id, seen):
            await self._services.snapshots.delete(session_id.subject, snapshot)

    async def aclose(self) -> None:
        self._stopping = True
        for session in self.all():
            session.interrupt()
            self._later(session, self._sleep_or_end)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._tasks.finish(), STOP_S)
        for session in self.all():
            session.lost = "its process stopped before it could be saved"
        await asyncio.gather(*(session.container.close() for session in self.all()))
        await self._tasks.finish()

    def _later(self, session: AwakeSession, step: Callable[[AwakeSession], Coroutine[Any, Any, None]] | None) -> None:
        async def in_turn() -> None:
            async with session.turn:
                if self.peek(session.id) is session and await self.get(session.id) and step:
                    await step(session)

        self._tasks.start(in_turn())

    def _wait_idle(self, hold: _Hold, seconds: float, retries: int) -> None:
        if hold.idle:
            hold.idle.cancel()
        step = partial(self._sleep_if_unused, hold.session.turns, retries)
        hold.idle = asyncio.get_running_loop().call_later(seconds, self._later, hold.session, step)

    async def _sleep_if_unused(self, turns: int, retries: int, session: AwakeSession) -> None:
        if session.turns == turns and (problem := await self.sleep(session)) and (hold := self._holds.get(session.id)):
            if retries and hold.may_pass:
                self._wait_idle(hold, min(self._settings.session_idle, _RETRY_S), retries - 1)
            else:
                await self._end_unsaved(session, problem)

    def _memory_needed(self, session: AwakeSession) -> None:
        if self.peek(session.id) is session:
            self._holds[session.id].asked_in = session.turns
            self._later(session, self._give_memory_back)

    async def _give_memory_back(self, session: AwakeSession) -> None:
        """One that cannot be saved is ended only when it is asked again, after every other idle session."""
        hold = self._holds[session.id]
        asked_in, hold.asked_in = hold.asked_in, None
        if asked_in != session.turns:  # a call came first, and the memory may no longer be needed
            session.container.stay_awake()
        elif hold.spared:
            await self._end_unsaved(session, hold.spared)
        else:
            hold.spared = await self.sleep(session)

    async def _sleep_or_end(self, session: AwakeSession) -> None:
        if (problem := await self.sleep(session)) and self.peek(session.id):
            await self._end_unsaved(session, problem)

    async def _end_unsaved(self, session: AwakeSession, problem: str) -> None:
        session.lost = session.lost or f"it could not be saved ({problem})"
        await self._let_go(session)

    async def _attempt(self, session: AwakeSession, *, release: bool) -> str | None:
        hold, now = self._holds[session.id], self._services.clock.now()
        try:
            if hold.saved_after != session.cells or now - hold.saved_at > self._settings.snapshot_expiry * _REUSED_FOR:
                await self._write(session, release)
                hold.saved_after, hold.saved_at = session.cells, now
            elif release:
                await self._table.release(session.id, None)
        except ReachboxError as error:
            if not session.over:
                logger.warning("a session was not saved: %.500r", str(error))  # the script chooses some of it
            hold.problem = "the database cannot be used now" if isinstance(error, StoreError) else str(error)
            hold.may_pass = isinstance(error, StoreError | Unavailable)
            if session.container.ended or (isinstance(error, SnapshotFailed) and not error.state_kept):
                await self._end_unsaved(session, hold.problem)
            elif release:
                session.container.stay_awake()
            return hold.problem
        if release:
            await self._close(session)
        return None

    async def _write(self, session: AwakeSession, release: bool) -> None:
        name = SessionName(session.id.workspace.name, session.id.name)
        async with self._services.snapshots.writer(session.id.subject, name) as writer:
            skipped, details = await session.save(writer, files=False, to_sleep=release)
            await writer.commit(
                skipped,
                details | {"untold": session.untold.warnings},
                lambda db, info: self._table.saved(db, session.id, info.id, release=release),
            )

    async def _let_go(self, session: AwakeSession) -> None:
        """Of one that is not going to sleep. If the database is down, its row is later taken for a crash's."""
        before = self._holds[session.id].before
        await self._close(session)
        with contextlib.suppress(StoreError, Unavailable):
            if not (session.over or session.cells):
                await self.give_back(session.id, before)
            elif session.lost and not session.over:
                await self._table.release(session.id, session.lost)
            else:
                await self.delete(session.id)

    async def _close(self, session: AwakeSession) -> None:
        await session.container.close()
        if idle := self._holds.pop(session.id).idle:
            idle.cancel()


async def _first_turn(sessions: Sequence[AwakeSession]) -> AwakeSession:
    """Takes the turn of the first that is free, or else of the first to come free."""
    waits = {session: asyncio.create_task(session.turn.acquire()) for session in sessions}
    chosen = None
    try:
        await asyncio.wait(waits.values(), return_when=asyncio.FIRST_COMPLETED)
        return (chosen := next(session for session, wait in waits.items() if wait.done()))
    finally:
        for session, wait in waits.items():
            if session is not chosen and not wait.cancel():
                session.turn.release()
