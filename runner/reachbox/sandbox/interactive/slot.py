"""An interactive session's share of the runner's slots.

A call needs a slot to begin, and all that a session does shares that one. A container that only waits, as a server
does, gives its slot back and goes on. One that computes takes turns with whoever is queued, and is frozen between them.
"""

import asyncio
import time
from collections.abc import Callable

from reachbox.sandbox.execution.admission import Admission, Ticket

QUIET = 0.05  # of a core
TURN_S = 0.4


class SlotShare:
    def __init__(self, admission: Admission, subject: str, cpus: float, freeze: Callable[[bool], None]) -> None:
        self._admission, self._subject, self._freeze = admission, subject, freeze
        self._quiet = QUIET * min(cpus, 1)
        self._ticket: Ticket | None = None
        self._asking: asyncio.Task[None] | None = None
        self._callers = 0
        self._closed = False
        self.frozen = False

    async def take(self) -> None:
        """For a call. It also returns if the share is closed meanwhile."""
        self._callers += 1
        try:
            while not (self._ticket or self._closed):
                await asyncio.wait([asking := self._ask()])
                if not asking.cancelled():
                    asking.result()
        finally:
            self._callers -= 1

    def hear_load(self, cores: float | None) -> None:
        """What the container has used lately, if it can tell."""
        computes = self.frozen or cores is None or cores > self._quiet
        if not computes:
            self.release()
        elif not self._ticket:
            self._wait_for_turn()
        elif self._admission.queued and time.monotonic() - self._ticket.began >= TURN_S:
            self._leave()
            self._wait_for_turn()

    def release(self) -> None:
        """Unless a call is about to use it."""
        if not self._callers:
            self._give_up()

    def close(self) -> None:
        self._closed = True
        self._give_up()

    def _give_up(self) -> None:
        self._leave()
        if self._asking:
            self._asking.cancel()
            self._asking = None

    def _leave(self) -> None:
        if ticket := self._ticket:
            self._ticket = None
            self._admission.leave(ticket)

    def _wait_for_turn(self) -> None:
        """If the queue refuses it, it stays frozen and asks again at its next report."""
        self._ask()
        asyncio.get_running_loop().call_soon(self._settle)  # by then it has a slot, if one was free

    def _settle(self) -> None:
        if self.frozen != (self._ticket is None) and not self._closed:
            self.frozen = not self.frozen
            self._freeze(self.frozen)

    def _ask(self) -> asyncio.Task[None]:
        if not self._asking or self._asking.done():
            self._asking = asyncio.create_task(self._enter())
            self._asking.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._asking

    async def _enter(self) -> None:
        self._ticket = await self._admission.enter(0, self._subject)
        self._settle()
