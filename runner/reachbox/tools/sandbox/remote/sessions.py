"""The sessions that this process holds for remote runners. Each is on a lease, which its connection renews."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from reachbox.config.settings import SandboxSettings
from reachbox.errors import BadRequest, Busy, SessionEnded
from reachbox.sandbox.session import AsyncSession

LEASE_S = 180  # for a server that dies while its workers hold the sessions
MOST_OPEN = 1024  # of one subject, with those that sleep
_LOOK_S, _PATIENCE_S = 0.01, 30  # while another session falls asleep


@dataclass(eq=False)
class LeasedSession:
    session: AsyncSession | None = None  # a fork has none until it has been made
    calls: int = 0  # under way
    renewed_at: float = field(default_factory=time.monotonic)

    @property
    def is_awake(self) -> bool:
        return not self.session or (not self.session.ended and (bool(self.calls) or not self.session.asleep))

    def state(self) -> dict[str, Any]:
        assert self.session
        return {
            "ended": self.session.ended,
            "asleep": self.session.asleep,
            "limits": vars(self.session.limits),
            "not_restored": {**self.session.not_restored},
        }


class LeasedSessions:
    def __init__(self, settings: SandboxSettings) -> None:
        self._most = settings.sessions
        self._held: dict[str, dict[str, LeasedSession]] = {}  # by subject and id; the least recently used first

    def renew(self, subject: str, session_id: str) -> LeasedSession | None:
        if not ((leased := self._held.get(subject, {}).get(session_id)) and leased.session):
            return None
        leased.renewed_at = time.monotonic()
        return leased

    async def add(self, subject: str, session_id: str, leased: LeasedSession) -> None:
        await self._make_room(subject, leased)
        if session_id in (own := self._held.setdefault(subject, {})):
            raise BadRequest("a session with this id is open already")
        if len(own) >= MOST_OPEN:
            raise Busy(f"you have {MOST_OPEN:,} sessions open; close one")
        own[session_id] = leased

    @contextlib.asynccontextmanager
    async def use(self, subject: str, session_id: str) -> AsyncIterator[LeasedSession]:
        if not (leased := self.renew(subject, session_id)):
            raise SessionEnded("this session has ended, and its state is gone: the server lost it; start a new one")
        if not leased.is_awake and not leased.state()["ended"]:
            await self._make_room(subject, leased)
        if session_id in (own := self._held.get(subject, {})):
            own[session_id] = own.pop(session_id)
        leased.calls += 1
        try:
            yield leased
        finally:
            leased.calls -= 1
            leased.renewed_at = time.monotonic()

    async def close(self, subject: str, session_id: str) -> None:
        own = self._held.get(subject, {})
        leased = own.pop(session_id, None)
        if not own:
            self._held.pop(subject, None)
        if leased and leased.session:
            await leased.session.close()

    async def sweep(self, lease_s: float = LEASE_S) -> None:
        for subject, own in [*self._held.items()]:
            for session_id, leased in [*own.items()]:
                if leased.session and not leased.calls and time.monotonic() - leased.renewed_at >= lease_s:
                    await self.close(subject, session_id)

    async def _make_room(self, subject: str, wanted: LeasedSession) -> None:
        """Only a session that was opened with ``sleep`` gives way to another."""
        if not self._most:
            raise BadRequest("the server's operator allows no sessions; keep what you need in files")
        asked: set[LeasedSession] = set()
        deadline = time.monotonic() + _PATIENCE_S
        while len(awake := [each for each in self._held.get(subject, {}).values() if each.is_awake]) >= self._most:
            if wanted in awake:
                return
            idle = [each for each in awake if each.session and each.session.on_memory_needed and not each.calls]
            if not idle or time.monotonic() > deadline:
                raise Busy(
                    f"you have {self._most} sessions awake, which is the most that this server allows "
                    "(sandbox.sessions); close one, or open them with sleep=True"
                )
            if not asked.intersection(idle) and (first := idle[0].session) and first.on_memory_needed:
                asked.add(idle[0])
                first.on_memory_needed()
            await asyncio.sleep(_LOOK_S)
