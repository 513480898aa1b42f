"""The snapshot that a session's forks start from. Forks that follow each other with no cell between share one."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

import msgspec

from reachbox.concurrency.tasks import Background
from reachbox.sandbox.snapshot.contents import InMemory, Writer
from reachbox.sandbox.snapshot.details import Details
from reachbox.sandbox.snapshot.origin import Origin
from reachbox.sandbox.snapshot.storage import OF_FORKS, SnapshotStorage

if TYPE_CHECKING:
    from reachbox.snapshots import SnapshotWriter

SHARED_S = 60  # from when it was last used
_KEEP_S = 3600  # in case this process is killed meanwhile

Save = Callable[[Writer], Awaitable[tuple[dict[str, str], dict[str, Any]]]]


class ForkCopy:
    """A small one stays in memory. A large one is stored, and deleted when it is no longer shared."""

    def __init__(self, save: Save, storage: SnapshotStorage, subject: str, background: Background) -> None:
        self._storage, self._subject, self._background = storage, subject, background
        self._making: asyncio.Task[Origin | str] | None = asyncio.create_task(self._make(save))
        self._loop = asyncio.get_running_loop()
        self._until = self._loop.time() + _KEEP_S / 2
        self._users = 0
        self._timer: asyncio.TimerHandle | None = None
        self.retired = False

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator[Origin | str]:
        """Gives the snapshot, or the id of a stored one."""
        assert self._making
        self._users += 1
        worked = False
        try:
            yield await asyncio.shield(self._making)
            worked = True
        finally:
            self._users -= 1
            if self._timer:
                self._timer.cancel()
            if worked and not self.retired and self._loop.time() < self._until:
                self._timer = self._loop.call_later(SHARED_S, self.retire)
            else:
                self.retire()

    def retire(self) -> None:
        """No more forks are to use it."""
        self.retired = True
        if self._timer:
            self._timer.cancel()
        if self._making and not self._users:
            self._background.start(self._discard(self._making))
            self._making = None

    async def _make(self, save: Save) -> Origin | str:
        stored: list[SnapshotWriter] = []
        async with contextlib.AsyncExitStack() as writing:

            async def spill() -> Writer:
                writer = (await self._storage.open()).writer(self._subject, keep_s=_KEEP_S)
                stored.append(await writing.enter_async_context(writer))
                return writer

            skipped, details = await save(memory := InMemory(spill))
            if not stored:
                return Origin("", msgspec.convert(details, Details), skipped, memory.state_size, memory.open)
            await self._storage.written(info := await stored[0].commit(skipped, details | {OF_FORKS: True}))
            return info.id

    async def _discard(self, making: asyncio.Task[Origin | str]) -> None:
        making.cancel()
        if isinstance(made := (await asyncio.gather(making, return_exceptions=True))[0], str):
            await self._storage.discard(self._subject, made)
