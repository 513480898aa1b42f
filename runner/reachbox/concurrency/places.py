"""A limit on how many things happen at once, at which subjects take turns."""

import asyncio
from collections import Counter, deque


class Places:
    """A semaphore whose next free place goes to the waiting subject that holds the fewest."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._held = Counter[str]()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}  # in the order of their turns

    async def acquire(self, subject: str) -> None:
        if self._free:
            return self._grant(subject)
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(subject, deque()).append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(subject)  # it was granted in the same instant
            elif turn in (line := self._waiting.get(subject, deque())):
                line.remove(turn)
                if not line:
                    del self._waiting[subject]
            raise

    def release(self, subject: str) -> None:
        self._free += 1
        self._held[subject] -= 1
        if not self._held[subject]:
            del self._held[subject]
        while self._free and self._waiting:
            newcomer = next((each for each in self._waiting if each not in self._held), None)
            subject = min(self._waiting, key=self._held.__getitem__) if newcomer is None else newcomer
            turn = (line := self._waiting.pop(subject)).popleft()
            if line:
                self._waiting[subject] = line
            if not turn.done():
                self._grant(subject)
                turn.set_result(None)

    def _grant(self, subject: str) -> None:
        self._free -= 1
        self._held[subject] += 1
