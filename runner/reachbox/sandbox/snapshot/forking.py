"""The snapshot that a fork starts from. It lasts only until the fork has loaded it."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any

import msgspec

from reachbox.concurrency.tasks import to_the_end
from reachbox.errors import ReachboxError
from reachbox.sandbox.snapshot.contents import InMemory, Writer
from reachbox.sandbox.snapshot.details import Details
from reachbox.sandbox.snapshot.origin import Origin
from reachbox.sandbox.snapshot.storage import SnapshotStorage

if TYPE_CHECKING:
    from reachbox.snapshots import SnapshotWriter

_KEEP_S = 3600  # in case this process is killed meanwhile

Save = Callable[[Writer], Awaitable[tuple[dict[str, str], dict[str, Any]]]]


@contextlib.asynccontextmanager
async def copy_of(save: Save, storage: SnapshotStorage, subject: str) -> AsyncIterator[Origin | str]:
    """A small one stays in memory. A large one is stored, and this gives its id."""
    stored: list[SnapshotWriter] = []
    async with contextlib.AsyncExitStack() as writing:

        async def spill() -> Writer:
            stored.append(await writing.enter_async_context((await storage.open()).writer(subject, keep_s=_KEEP_S)))
            return stored[0]

        skipped, details = await save(memory := InMemory(spill))
        info = await stored[0].commit(skipped, details) if stored else None
    if not info:
        yield Origin("", msgspec.convert(details, Details), skipped, memory.state_size, memory.open)
        return
    await storage.written(info)
    try:
        yield info.id
    finally:
        with contextlib.suppress(ReachboxError):  # then it expires
            await to_the_end(storage.delete(subject, info.id), then_cancel=True)
