"""The bounded buffer between whatever makes events and whoever reads them."""

import asyncio
from typing import Generic, TypeVar

E = TypeVar("E")

_MOST_EVENTS = 16  # past these, the writer waits for its reader


class EventBuffer(Generic[E]):
    def __init__(self, room: int = 0) -> None:
        """``room`` is the size of all that it keeps once the writer may not wait."""
        self._events: asyncio.Queue[tuple[E | None, int]] = asyncio.Queue()
        self._taken = asyncio.Event()
        self._room = room
        self._waits = True
        self.overflowed = False  # an event was dropped

    def stop_waiting(self) -> None:
        """The reader may never come back, so the writer must be able to end without it."""
        self._waits = False
        self._taken.set()

    async def put(self, event: E, size: int = 0) -> None:
        while self._waits and self._events.qsize() >= _MOST_EVENTS:
            self._taken.clear()
            await self._taken.wait()
        if self._waits or self._room > 0:
            self._room -= size
            self._events.put_nowait((event, size))
        else:
            self.overflowed = True

    def end(self) -> None:
        self._events.put_nowait((None, 0))

    async def take(self) -> E | None:
        """The next event, or ``None`` at the end."""
        event, size = await self._events.get()
        self._room += size
        self._taken.set()
        return event
