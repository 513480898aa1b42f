"""Memory for the bodies of requests. A long body waits on disk until there is room to parse it and make its call."""

import asyncio
from collections import Counter, deque
from dataclasses import dataclass, field

from reachbox.units import KIB, MIB

MAX_BYTES = 16 * MIB
SHORT = 16 * KIB  # a body that needs no room
FREE = MIB  # of each subject, which it gets however much the others hold


@dataclass(eq=False)
class Grant:
    room: "BodyRoom"
    subject: str
    size: int
    granted: asyncio.Event = field(default_factory=asyncio.Event)
    waited: bool = False

    def release(self, size: int | None = None) -> None:
        """That much of the body, or all of it, is no longer in memory."""
        size = self.size if size is None else min(size, self.size)
        self.size -= size
        self.room.give_back(self.subject, size)


class BodyRoom:
    """Serves each subject's bodies in order, and first the subject that holds least."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.share = size - MAX_BYTES  # of one subject, which leaves another the room for any body
        self._held = Counter[str]()
        self._total = 0
        self._waiting: dict[str, deque[Grant]] = {}

    async def reserve(self, subject: str, size: int) -> Grant:
        grant = Grant(self, subject, size)
        if self._held[subject] + size <= FREE:
            self._grant(grant)
        else:
            self._waiting.setdefault(subject, deque()).append(grant)
            self._serve()
        grant.waited = not grant.granted.is_set()
        try:
            await grant.granted.wait()
        except asyncio.CancelledError:
            if grant.granted.is_set():
                grant.release()
            else:
                self._leave(grant)
                self._serve()
            raise
        return grant

    def give_back(self, subject: str, size: int) -> None:
        self._held[subject] -= size
        self._total -= size
        if not self._held[subject]:
            del self._held[subject]
        self._serve()

    def _serve(self) -> None:
        while self._waiting:
            heads = (queue[0] for queue in self._waiting.values())
            within_share = [each for each in heads if self._held[each.subject] + each.size <= self.share]
            first = min(within_share, key=lambda each: self._held[each.subject], default=None)
            if not first or self._total + first.size > self.size:
                return
            self._leave(first)
            if rest := self._waiting.pop(first.subject, None):
                self._waiting[first.subject] = rest  # behind the others that hold as little
            self._grant(first)

    def _grant(self, grant: Grant) -> None:
        self._held[grant.subject] += grant.size
        self._total += grant.size
        grant.granted.set()

    def _leave(self, grant: Grant) -> None:
        (queue := self._waiting[grant.subject]).remove(grant)
        if not queue:
            del self._waiting[grant.subject]
