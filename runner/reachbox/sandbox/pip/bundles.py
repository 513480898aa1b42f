"""Bundles: the files that a layer of packages adds, packed for a container that is already running."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec

from reachbox.errors import BadRequest, Unavailable
from reachbox.sandbox.backends.base import Backend
from reachbox.sandbox.backends.channel import Count
from reachbox.sandbox.backends.packages import Additions
from reachbox.units import MIB

AT_ONCE = 2  # installations, each of which holds one of the event loop's few threads
MAX_OWN_VERSIONS = 50  # each stays in the cache, and a range of versions can be spelt in endless ways


class PackedDistribution(msgspec.Struct):
    files: Count
    size: Count


@dataclass(frozen=True)
class Bundle:
    """The host passes the tar on, and never opens it."""

    path: Path
    start: int  # of the tar
    contents: dict[str, PackedDistribution]  # by the name of its .dist-info folder

    @classmethod
    def read(cls, path: Path) -> "Bundle":
        with path.open("rb") as file:
            line = file.readline(MIB)
        try:
            return cls(path, len(line), msgspec.json.decode(line, type=dict[str, PackedDistribution]))
        except ValueError:
            raise Unavailable("its files could not be listed") from None


class Bundles:
    """One for a runner. An installation goes on to its end when its run has gone, but none starts for such a run."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._made: dict[tuple[object, ...], asyncio.Task[Bundle]] = {}
        self._room = asyncio.Semaphore(AT_ONCE)
        self._own_versions: defaultdict[str, set[tuple[str, ...]]] = defaultdict(set)

    def count_own_versions(self, subject: str, packages: tuple[str, ...]) -> None:
        """For a set in which the script has chosen a version."""
        if packages not in (known := self._own_versions[subject]) and len(known) >= MAX_OWN_VERSIONS:
            raise BadRequest(f"you have asked for {MAX_OWN_VERSIONS} sets of versions; name the packages alone")
        known.add(packages)

    async def get(self, packages: tuple[str, ...], beneath: tuple[str, ...]) -> Bundle:
        """What ``packages`` add to a container that began with ``beneath``."""
        wanted, present = Additions(packages), Additions(beneath)
        key = packages, beneath, *(wheel.stat().st_mtime_ns for wheel in (*wanted.wheels, *present.wheels))
        if key not in self._made:
            await self._room.acquire()
            if key in self._made:
                self._room.release()
            else:
                self._made[key] = asyncio.create_task(self._make(wanted, present if beneath else None))
                self._made[key].add_done_callback(lambda task: self._finish(key, task))
        return await asyncio.shield(self._made[key])

    async def _make(self, wanted: Additions, present: Additions | None) -> Bundle:
        beneath = await self._backend.layer(present) if present else None
        return Bundle.read(await self._backend.bundle(await self._backend.layer(wanted), beneath))

    def _finish(self, key: tuple[object, ...], task: asyncio.Task[Bundle]) -> None:
        self._room.release()
        if task.cancelled() or task.exception():
            del self._made[key]
