"""Bounds what runs at once by the host's cores and memory. The rest waits, and subjects take turns.

One subject alone may use every slot and the whole queue. Another that has nothing under way still starts at once, in a
spare slot, and the next slot to come free is not filled. A full queue refuses the newest run of the busiest subject.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from reachbox.errors import BadRequest, Busy
from reachbox.sandbox.execution.session_memory import Held, SessionMemory
from reachbox.units import format_size

_LOCAL = "local"  # the subject of a program that names none, and so shares its runner with nobody
# A flood of short runs in every slot leaves no core for another subject's run. So for a while after one has come, runs
# that have just begun leave one core, of two slots each. Longer ones may well be waiting, and fill the rest.
SHARED_S, YOUNG_S = 5.0, 0.25


class _RunLine(NamedTuple):
    """A subject's file tools take their turns apart from its runs, so that they never wait behind them."""

    subject: str
    file_tool: bool


@dataclass(eq=False)
class Ticket:
    """A run's place in its line, and then its slot."""

    line: _RunLine
    memory: int
    turn: asyncio.Future[None]
    began: float = math.inf
    gives_way: bool = False  # it is one of several of its subject's, and another subject came a moment ago
    favoured: bool = False  # it is its subject's only one, and another subject has several
    overtook: bool = False  # a run that waits for memory


class Admission:
    """A run holds a slot and its memory limit. A session holds its memory while open, and a slot for each cell."""

    def __init__(self, slots: int, memory: int, queue: int, reserve: int = 0) -> None:
        """``reserve`` is the memory that a subject's second run, and each after it, must leave for others."""
        self.slots, self.memory, self._queue, self._reserve = slots, memory, queue, reserve
        self.queued = self._in_runs = 0
        self._sessions = SessionMemory(self._advance)
        self._running: set[Ticket] = set()
        self._under_way: Counter[_RunLine] = Counter()
        self._waiting: dict[_RunLine, deque[Ticket]] = {}  # in the order of their turns
        self._shared_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def running(self) -> int:
        return len(self._running)

    async def enter(self, memory: int, subject: str = _LOCAL, file_tool: bool = False) -> Ticket:
        if memory > self.memory:
            raise BadRequest(
                f"memory {format_size(memory)} is more than this host can give ({format_size(self.memory)}); lower it"
            )
        if error := self._shut_out(memory):
            raise error
        ticket = Ticket(line := _RunLine(subject, file_tool), memory, asyncio.get_running_loop().create_future())
        ticket.gives_way = bool(self._load(line))
        if not ticket.gives_way and any(each.subject != subject for each in self._under_way):
            self._shared_until = time.monotonic() + SHARED_S
        self._waiting.setdefault(line, deque()).append(ticket)
        self.queued += 1
        self._advance()
        if self.queued > self._queue:
            self._refuse_one(line)
        try:
            await ticket.turn
        except asyncio.CancelledError:
            if ticket in self._running:  # admitted in the same instant
                self.leave(ticket)
            elif ticket in self._waiting.get(line, ()):
                self._remove(ticket)
                self._advance()
            raise
        return ticket

    def leave(self, ticket: Ticket) -> None:
        self._running.remove(ticket)
        self._in_runs -= ticket.memory
        self._under_way[ticket.line] -= 1
        if not self._under_way[ticket.line]:
            del self._under_way[ticket.line]
        self._advance()

    def hold(self, memory: int, sleep: Callable[[], object] | None = None) -> Held:
        """Keeps memory that was just admitted past the end of its run. ``sleep`` asks the session to give it back."""
        return self._sessions.hold(memory, sleep)

    def _advance(self) -> None:
        while self._waiting and (ticket := self._next()):
            self._remove(ticket)
            if ticket.turn.done():
                continue
            if error := self._shut_out(ticket.memory):
                ticket.turn.set_exception(error)
            else:
                self._grant(ticket)

    def _next(self) -> Ticket | None:
        """One that need wait no longer. If there is none, idle sessions are asked for the memory that is lacking."""
        blocked: Ticket | None = None  # the first that has a slot and waits for memory
        wanted, free = 0, max(1, self.slots - self.running)
        for line in self._with_a_slot():
            first = self._waiting[line][0]
            if first.turn.done() or self._shut_out(first.memory):
                return first
            lacking = self._lacking(first)
            if lacking <= 0 and (not blocked or self._may_overtake(first, blocked)):
                first.overtook = bool(blocked)
                return first
            if cell := next((each for each in self._waiting[line] if not each.memory), None):
                return cell
            if free:
                wanted, free = wanted + first.memory if blocked else lacking, free - 1
            blocked = blocked or first
        self._sessions.reclaim(wanted)
        return None

    def _with_a_slot(self) -> Iterator[_RunLine]:
        """In turn, and those with the fewest runs under way first."""
        is_free, file_tools = self.running < self.slots, sum(line.file_tool for line in self._under_way)
        has_spare = {
            False: len(self._under_way) - file_tools < max(2, self.slots),
            True: file_tools < max(2, self.slots // 4),
        }
        going_on = []
        for line in self._waiting:
            if line in self._under_way:
                going_on.append(line)
            elif is_free or has_spare[line.file_tool]:
                yield line
        if going_on and is_free and not self._keeps_cores_free():
            yield from sorted(going_on, key=self._under_way.__getitem__)

    def _keeps_cores_free(self) -> bool:
        """If it does, it looks again when the next run is no longer young."""
        if (now := time.monotonic()) >= self._shared_until:
            return False
        young = [left for each in self._running if (left := each.began + YOUNG_S - now) > 0]
        if len(young) < max(1, self.slots // 2 - 1):
            return False
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(min(young), self._advance)
        return True

    def _shut_out(self, memory: int) -> Busy | None:
        if memory > self.memory - self._sessions.pinned:
            return Busy(f"busy: open sessions hold {format_size(self._sessions.pinned)} of memory; close one")
        return None

    def _lacking(self, ticket: Ticket) -> int:
        if not ticket.memory:
            return 0
        reserve = self._reserve if ticket.line in self._under_way and ticket.line.subject != _LOCAL else 0
        return self._in_runs + self._sessions.total + ticket.memory + reserve - self.memory

    def _may_overtake(self, ticket: Ticket, blocked: Ticket) -> bool:
        """Small runs must not starve a large one, so they pass it only in memory that it will not need."""
        taken = self._sessions.pinned + sum(each.memory for each in self._running if each.overtook)
        return taken + ticket.memory + blocked.memory <= self.memory

    def _grant(self, ticket: Ticket) -> None:
        ticket.began = time.monotonic()
        ticket.gives_way &= ticket.began < self._shared_until
        others = (line for line in self._under_way if line.subject != ticket.line.subject)
        ticket.favoured = not self._load(ticket.line) and any(self._load(line) > 1 for line in others)
        self._running.add(ticket)
        self._in_runs += ticket.memory
        self._under_way[ticket.line] += 1
        if ticket.line in self._waiting:
            self._waiting[ticket.line] = self._waiting.pop(ticket.line)
        ticket.turn.set_result(None)

    def _remove(self, ticket: Ticket) -> None:
        self.queued -= 1
        self._waiting[ticket.line].remove(ticket)
        if not self._waiting[ticket.line]:
            del self._waiting[ticket.line]

    def _refuse_one(self, newcomer: _RunLine) -> None:
        busiest = max(self._waiting, key=lambda line: (self._load(line), line == newcomer))
        self._remove(ticket := self._waiting[busiest][-1])
        message = f"busy: {self.running} runs are under way and {self.queued} are queued"
        if not ticket.turn.done():
            ticket.turn.set_exception(Busy(f"{message}; try again shortly, or raise sandbox.queue"))

    def _load(self, line: _RunLine) -> int:
        return self._under_way[line] + len(self._waiting.get(line, ()))
