"""Bounds what runs at once by the host's cores and memory. The rest waits in line, and past the line is refused."""

import asyncio
from collections import deque

from reachbox.errors import BadRequest, Busy
from reachbox.units import format_size


class Admission:
    """A run holds a slot and its memory limit. A session holds its memory while open, and a slot for each cell."""

    def __init__(self, slots: int, memory: int, queue: int) -> None:
        self.slots, self.memory, self._queue = slots, memory, queue
        self.running = self._promised = self._in_sessions = 0
        self._line: deque[tuple[int, asyncio.Future[None]]] = deque()

    @property
    def queued(self) -> int:
        return len(self._line)

    async def enter(self, memory: int) -> None:
        self._check_could_fit(memory)
        if self._fits(memory) and not (self._line and memory):
            return self._grant(memory)
        if self.queued >= self._queue:
            raise Busy(
                f"busy: {self.running} runs are under way and {self.queued} are queued; try again shortly, "
                "or raise sandbox.queue"
            )
        place: tuple[int, asyncio.Future[None]] = memory, asyncio.get_running_loop().create_future()
        self._line.append(place)
        try:
            return await place[1]
        except asyncio.CancelledError:
            if not place[1].cancelled() and not place[1].exception():
                self.leave(memory)  # admitted in the same instant
            elif place in self._line:
                self._line.remove(place)
                self._advance()
            raise

    def leave(self, memory: int) -> None:
        self.running -= 1
        self._promised -= memory
        self._advance()

    def hold(self, memory: int) -> None:
        """Keep memory that was just admitted past the end of its run. A negative amount gives it back."""
        self._promised += memory
        self._in_sessions += memory
        if memory < 0:
            self._advance()

    def _check_could_fit(self, memory: int) -> None:
        if memory > self.memory:
            raise BadRequest(
                f"memory {format_size(memory)} is more than this host can give ({format_size(self.memory)}); lower it"
            )
        if memory > self.memory - self._in_sessions:
            raise Busy(f"busy: open sessions hold {format_size(self._in_sessions)} of memory; close one")

    def _fits(self, memory: int) -> bool:
        return self.running < self.slots and self._promised + memory <= self.memory

    def _grant(self, memory: int) -> None:
        self.running += 1
        self._promised += memory

    def _advance(self) -> None:
        """First come, first served, so that small runs cannot starve a large one."""
        while self._line:
            memory, turn = self._line[0]
            if not turn.done():
                try:
                    self._check_could_fit(memory)
                except Busy as error:
                    turn.set_exception(error)
                else:
                    if not self._fits(memory):
                        return
                    self._grant(memory)
                    turn.set_result(None)
            self._line.popleft()
