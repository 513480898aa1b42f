"""The holder's side of ``holders.py``: keeps this process's lease, and does what other processes ask."""

import asyncio
import contextlib
import math

from reachbox.clock import Clock
from reachbox.concurrency.tasks import Background
from reachbox.store import StoreError
from reachbox.tools.sandbox.sessions import holders
from reachbox.tools.sandbox.sessions.rows import SessionId, SessionTable
from reachbox.tools.sandbox.sessions.sleep import AwakeSessions


class Requests:
    def __init__(self, table: SessionTable, awake: AwakeSessions, clock: Clock) -> None:
        self._table, self._awake, self._clock = table, awake, clock
        self._renewed_at = -math.inf
        self._answering: set[tuple[SessionId, str | None]] = set()
        self._tasks = Background()

    async def confirm(self, share: float = 2 / 3) -> None:
        """Renews the lease once this share of it has passed, so that no cell runs in a session that was taken over."""
        if not 0 <= (now := self._clock.now()) - self._renewed_at < self._table.lease_s * share:
            await self._table.renew()
            await self.look()
            self._renewed_at = now

    async def keep_up(self) -> None:
        if self._awake.in_use:
            await self.confirm(1 / 3)
            await self.look()

    async def look(self) -> None:
        """Also ends the sessions whose rows have been taken over, or deleted with their workspace."""
        awake = self._awake.all()
        requests = await self._table.requests()
        for session in awake:
            if session.id not in requests:
                await self._awake.end(session)
        for asked in requests.items() - self._answering:
            if asked[1]:
                self._answering.add(asked)
                self._tasks.start(self._answer(asked[0], asked[1]))

    async def aclose(self) -> None:
        self._tasks.cancel()
        await self._tasks.finish()

    async def _answer(self, session_id: SessionId, request: str) -> None:
        try:
            if request.startswith(holders.END) and (session := self._awake.peek(session_id)):
                await self._awake.end(session)
            async with self._awake.turn(session_id):
                with contextlib.suppress(StoreError):  # the request stays, for the next look
                    if (row := await self._table.get(session_id)) and row.request == request:
                        await self._do(session_id, request)
        finally:
            self._answering.discard((session_id, request))

    async def _do(self, session_id: SessionId, request: str) -> None:
        if not (session := await self._awake.get(session_id)):
            await self._table.release(session_id, holders.CRASHED)  # if the database was down when it ended
        elif request.startswith(holders.ANSWER):
            await self._table.answer(session_id, request, None)
        elif request.startswith(holders.SAVE):
            await self._table.answer(session_id, request, await self._awake.save(session))
        elif problem := await self._awake.sleep(session):
            await self._table.answer(session_id, request, problem)
        else:
            await asyncio.sleep(holders.LOOK_S)  # or a call that waits here would always take it back first
