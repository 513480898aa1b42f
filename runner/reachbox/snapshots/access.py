"""The database and the blobs as snapshots use them: off the event loop, and failing with ``Unavailable``."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from reachbox.concurrency.tasks import Periodic, to_the_end
from reachbox.errors import Unavailable
from reachbox.store import Store, StoreError, leases
from reachbox.store.blobs import Blobs

T = TypeVar("T")

logger = logging.getLogger("reachbox.sandbox")

RENEW_S = leases.LEASE_S / 4
THREADS = 16  # of their own, since a slow disk or bucket would hold up all that the event loop's threads do


class StorageAccess:
    def __init__(self, store: Store, blobs: Blobs) -> None:
        self.store, self.blobs = store, blobs
        self._threads = ThreadPoolExecutor(THREADS, "reachbox-snapshot")

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def read(self, work: Callable[[Connection], T]) -> T:
        with _database_errors():
            return await self.store.read(work)

    async def write(self, work: Callable[[Connection], T]) -> T:
        """A cancellation waits for it, so that clean-up comes after it."""
        with _database_errors():
            return await to_the_end(self.store.write(work), then_cancel=True)

    def on_thread(self, step: Callable[..., T], *args: object) -> asyncio.Future[T]:
        try:
            return asyncio.get_running_loop().run_in_executor(self._threads, step, *args)
        except RuntimeError:
            raise Unavailable("the storage of snapshots was closed while it was in use") from None

    async def delete(self, blobs: Collection[str]) -> None:
        """At once, since they may be what fills the disk. The collector sees to any that are left."""
        if blobs:
            with contextlib.suppress(OSError, Unavailable):
                await self.on_thread(self.blobs.delete, blobs)

    def renewing(self, renew: Callable[[Connection], None]) -> Periodic:
        renewals = Periodic(lambda _: None)  # the next may get through, and a lease that is lost ends in an error
        renewals.every(RENEW_S, partial(self.store.write, renew))
        return renewals


@contextlib.contextmanager
def _database_errors() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        logger.warning("%s", error)  # its message names the database
        raise Unavailable("the database that lists snapshots cannot be used now; its disk may be full") from None
