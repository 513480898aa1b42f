"""The memory that open sessions hold, and which of them to put to sleep when runs wait for it."""

import asyncio
from collections.abc import Callable

_PATIENCE_S = 1.0  # for a session to fall asleep, before another is asked as well


class Held:
    """One session's memory. It starts busy."""

    def __init__(self, sessions: "SessionMemory", memory: int, sleep: Callable[[], object] | None) -> None:
        self._sessions, self.memory, self.sleep = sessions, memory, sleep

    def idle(self) -> None:
        """From now it may be asked, once, to sleep."""
        self._sessions.mark(self, idle=True)

    def busy(self) -> None:
        self._sessions.mark(self, idle=False)

    def pin(self) -> None:
        """It cannot sleep after all, so no run is to wait for that."""
        self._sessions.pin(self)

    def release(self) -> None:
        self._sessions.release(self)


class SessionMemory:
    def __init__(self, changed: Callable[[], None]) -> None:
        self.total = self.pinned = 0  # pinned by those that cannot sleep
        self._changed = changed
        self._open: set[Held] = set()
        self._idle: dict[Held, None] = {}  # the longest idle first
        self._asked: dict[Held, asyncio.TimerHandle] = {}

    def hold(self, memory: int, sleep: Callable[[], object] | None) -> Held:
        self._open.add(held := Held(self, memory, sleep))
        self.total += memory
        self.pinned += 0 if sleep else memory
        return held

    def pin(self, held: Held) -> None:
        if held in self._open and held.sleep:
            self.pinned, held.sleep = self.pinned + held.memory, None
            self.mark(held, idle=False)

    def release(self, held: Held) -> None:
        if held in self._open:
            self._open.remove(held)
            self.total -= held.memory
            self.pinned -= 0 if held.sleep else held.memory
            self.mark(held, idle=False)

    def mark(self, held: Held, idle: bool) -> None:
        self._idle.pop(held, None)
        if timer := self._asked.pop(held, None):
            timer.cancel()
        if idle and held.sleep and held in self._open:
            self._idle[held] = None
        self._changed()

    def reclaim(self, wanted: int) -> None:
        wanted -= sum(held.memory for held in self._asked)
        while wanted > 0 and self._idle:
            del self._idle[held := next(iter(self._idle))]
            loop = asyncio.get_running_loop()
            self._asked[held] = loop.call_later(_PATIENCE_S, self.mark, held, False)
            assert held.sleep
            loop.call_soon(held.sleep)
            wanted -= held.memory
