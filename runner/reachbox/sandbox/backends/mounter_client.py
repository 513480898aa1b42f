"""The runner's end of a mounter's stream."""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import Sequence

from reachbox.errors import Unavailable
from reachbox.sandbox.backends.links import Link
from reachbox_guest import wire

Step = Sequence[str | int]  # the name of a function in ``writer``, and its arguments


class MounterError(Unavailable):
    """The steps were not all taken."""


class MounterClient:
    def __init__(self, link: Link) -> None:
        self.overlay = ""  # the kind that it mounts
        self.problem = ""  # or why it mounts none
        self.folder = ""  # its own, on the machine that it runs on
        self.free = 0  # bytes on its disk
        self.lost = False  # it has ended, with its keeper and all its layers
        self._link = link
        self._sending = asyncio.Lock()
        self._answers: deque[asyncio.Future[bytes]] = deque()
        self._reading = asyncio.create_task(self._read())

    async def greet(self) -> None:
        try:
            self.overlay, self.problem, self.free, self.folder = json.loads(await self._answer())
        except MounterError as error:
            self.problem = str(error)

    async def write(self, steps: Sequence[Step], data: bytes = b"") -> None:
        """Never cancel this: half a frame would spoil the stream."""
        async with self._sending:
            answer = self._answer()
            with contextlib.suppress(OSError):  # the reader finds out
                await self._link.send(wire.frame(wire.DATA, data) + wire.frame(wire.RUN, json.dumps(steps).encode()))
        if failure := await answer:
            raise MounterError(failure.decode(errors="replace"))

    async def close(self) -> None:
        self._link.close()
        await self._reading

    def _answer(self) -> asyncio.Future[bytes]:
        if self.lost:
            raise MounterError("the mounter has ended")
        self._answers.append(asyncio.get_running_loop().create_future())
        return self._answers[-1]

    async def _read(self) -> None:
        frames = wire.Frames(wire.CHUNK)
        try:
            with contextlib.suppress(OSError):
                while data := await self._link.receive():
                    frames.feed(data)
                    while frame := frames.next():
                        if not (answer := self._answers.popleft()).done():
                            answer.set_result(frame[1])
        finally:
            self.lost = True
            self._link.close()
            for answer in self._answers:
                if not answer.done():
                    answer.set_exception(MounterError("the mounter has ended"))
