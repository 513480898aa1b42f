"""Bounds what runs at once by the host's cores and memory. The rest waits, and subjects take turns.

One subject alone may use every slot and the whole queue. Another that has nothing under way still starts at once, in a
spare slot, and the next slot to come free is not filled. A full queue refuses the newest run of the busiest subject.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from reachbox.errors import BadRequest, Busy
from reachbox.sandbox.execution.session_memory import Held, SessionMemory
from reachbox.units import format_size

_LOCAL = "local"  # the subject of a program that names none, and so shares its runner with nobody


class _RunLine(NamedTuple):
    """A subject's file tools take their turns apart from its runs, so that they never wait behind them."""

    subject: str
    file_tool: bool


@dataclass(eq=False)
class _Waiter:
    line: _RunLine
    memory: int
    turn: asyncio.Future[None]


class Admission:
    """A run holds a slot and its memory limit. A session holds its memory while open, and a slot for each cell."""

    def __init__(self, slots: int, memory: int, queue: int, reserve: int = 0) -> None:
        """``reserve`` is the memory that a subject's second run, and each after it, must leave for others."""
        self.slots, self.memory, self._queue, self._reserve = slots, memory, queue, reserve
        self.running = self.queued = self._in_runs = 0
        self._sessions = SessionMemory(self._advance)
        self._under_way: Counter[_RunLine] = Counter()
        self._waiting: dict[_RunLine, deque[_Waiter]] = {}  # in the order of their turns
        self._overtaking: dict[_RunLine, int] = {}  # the memory of runs that passed one which waits for memory

    async def enter(self, memory: int, subject: str = _LOCAL, file_tool: bool = False) -> None:
        if memory > self.memory:
            raise BadRequest(
                f"memory {format_size(memory)} is more than this host can give ({format_size(self.memory)}); lower it"
            )
        if error := self._shut_out(memory):
            raise error
        line = _RunLine(subject, file_tool)
        if not self.queued and self._has_slot(line) and self._lacking(line, memory) <= 0:
            return self._grant(line, memory)
        waiter = _Waiter(line, memory, asyncio.get_running_loop().create_future())
        self._waiting.setdefault(line, deque()).append(waiter)
        self.queued += 1
        self._advance()
        if self.queued > self._queue:
            self._refuse_one(line)
        try:
            return await waiter.turn
        except asyncio.CancelledError:
            if not waiter.turn.cancelled() and not waiter.turn.exception():
                self.leave(memory, subject, file_tool)  # admitted in the same instant
            elif waiter in self._waiting.get(line, ()):
                self._remove(waiter)
                self._advance()
            raise

    def leave(self, memory: int, subject: str = _LOCAL, file_tool: bool = False) -> None:
        line = _RunLine(subject, file_tool)
        self.running -= 1
        self._in_runs -= memory
        self._overtaking.pop(line, None)
        self._under_way[line] -= 1
        if not self._under_way[line]:
            del self._under_way[line]
        self._advance()

    def hold(self, memory: int, sleep: Callable[[], object] | None = None) -> Held:
        """Keeps memory that was just admitted past the end of its run. ``sleep`` asks the session to give it back."""
        return self._sessions.hold(memory, sleep)

    def _shut_out(self, memory: int) -> Busy | None:
        if memory > self.memory - self._sessions.pinned:
            return Busy(f"busy: open sessions hold {format_size(self._sessions.pinned)} of memory; close one")
        return None

    def _has_slot(self, line: _RunLine) -> bool:
        if self.running < self.slots:
            return True
        most = max(2, self.slots // 4 if line.file_tool else self.slots)
        return line not in self._under_way and sum(each.file_tool == line.file_tool for each in self._under_way) < most

    def _lacking(self, line: _RunLine, memory: int) -> int:
        if not memory:
            return 0
        reserve = self._reserve if line in self._under_way and line.subject != _LOCAL else 0
        return self._in_runs + self._sessions.total + memory + reserve - self.memory

    def _grant(self, line: _RunLine, memory: int) -> None:
        self.running += 1
        self._in_runs += memory
        self._under_way[line] += 1

    def _remove(self, waiter: _Waiter) -> None:
        self.queued -= 1
        self._waiting[waiter.line].remove(waiter)
        if not self._waiting[waiter.line]:
            del self._waiting[waiter.line]

    def _refuse_one(self, newcomer: _RunLine) -> None:
        busiest = max(self._waiting, key=lambda line: (self._load(line), line == newcomer))
        self._remove(waiter := self._waiting[busiest][-1])
        message = f"busy: {self.running} runs are under way and {self.queued} are queued"
        if not waiter.turn.done():
            waiter.turn.set_exception(Busy(f"{message}; try again shortly, or raise sandbox.queue"))

    def _load(self, line: _RunLine) -> int:
        return self._under_way[line] + len(self._waiting.get(line, ()))

    def _advance(self) -> None:
        while waiter := self._next():
            self._remove(waiter)
            if waiter.turn.done():
                continue
            if error := self._shut_out(waiter.memory):
                waiter.turn.set_exception(error)
                continue
            self._grant(waiter.line, waiter.memory)
            waiter.turn.set_result(None)
            if waiter.line in self._waiting:
                self._waiting[waiter.line] = self._waiting.pop(waiter.line)

    def _next(self) -> _Waiter | None:
        """One that need wait no longer. If there is none, idle sessions are asked for the memory that is lacking."""
        blocked: _Waiter | None = None  # the first that has a slot and waits for memory
        wanted, free = 0, max(1, self.slots - self.running)
        for line in filter(self._has_slot, self._in_turn()):
            first = self._waiting[line][0]
            if first.turn.done() or self._shut_out(first.memory):
                return first
            lacking = self._lacking(line, first.memory)
            if lacking <= 0 and (not blocked or self._overtakes(first, blocked)):
                return first
            if cell := next((each for each in self._waiting[line] if not each.memory), None):
                return cell
            if free:
                wanted, free = wanted + first.memory if blocked else lacking, free - 1
            blocked = blocked or first
        self._sessions.reclaim(wanted)
        return None

    def _in_turn(self) -> Iterator[_RunLine]:
        """Those with the fewest runs under way come first."""
        yield from (line for line in self._waiting if line not in self._under_way)
        yield from sorted((line for line in self._waiting if line in self._under_way), key=self._under_way.__getitem__)

    def _overtakes(self, waiter: _Waiter, blocked: _Waiter) -> bool:
        """Small runs must not starve a large one, so they pass it only in memory that it will not need."""
        spare = self.memory - self._sessions.pinned - blocked.memory - sum(self._overtaking.values())
        if not waiter.memory or waiter.line in self._under_way or waiter.memory > spare:
            return False
        self._overtaking[waiter.line] = waiter.memory
        return True
