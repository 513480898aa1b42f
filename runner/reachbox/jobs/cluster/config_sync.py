"""Keeps the tool files and the allowlist the same on every node, by way of the database."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection, bindparam, select

from reachbox.calls.adapter import Services
from reachbox.calls.call import new_id
from reachbox.calls.catalogue.registry import Registry
from reachbox.concurrency.tasks import Periodic
from reachbox.errors import ConfigError
from reachbox.files import Watcher
from reachbox.jobs.cluster.config_diff import REMEDY, Sync
from reachbox.jobs.cluster.config_files import ConfigFiles, Files, SharedAllowlist, SharedToolFiles
from reachbox.store import insert_new
from reachbox.store.tables import shared

T = TypeVar("T")

POLL_S = 0.125
PATIENCE_S = 1.0  # for a save to end, or for a node that shares the folder to do its part
RETRY_S = 5.0  # a folder may be made writable without any file changing
SHOWN_LINES = 200

_LATEST = select(shared.c.version, shared.c.digest).where(shared.c.name == bindparam("name"))
_LATEST = _LATEST.order_by(shared.c.version.desc()).limit(1)


@dataclass(kw_only=True)
class SyncLoop:
    """An edit that loads here becomes the next version, and a version from elsewhere is written over the files here.

    While neither can be done, the node offers only what it and the cluster agree on, and raises an alert.
    """

    services: Services
    files: ConfigFiles
    loads: Callable[[Files], object]  # false if that is not known yet; raises if they are broken
    confine: Callable[[Files | None], None]
    loaded: Callable[[], object] = lambda: None  # changes when `loads` may give another answer for the same files

    def __post_init__(self) -> None:
        self._watcher = Watcher(self.files.stamps)
        self._synced: object = None
        self._tried_at = 0.0
        self._problem: tuple[str, Files | None] | None = None  # with the cluster's files
        self._stuck_since: float | None = None
        self._confined_to: Files | None = None

    async def poll(self) -> None:
        store = self.services.store
        latest = await store.execute(_LATEST, name=self.files.name)
        stamps = await self._watcher.settled()
        state = latest, stamps, self.loaded()
        retry = self._problem and time.monotonic() > self._tried_at + RETRY_S
        if stamps is not None and (state != self._synced or retry):
            self._problem = await store.write(lambda db: self._sync(db, stamps))
            self._synced, self._tried_at = state, time.monotonic()
        self._stuck_since = self._problem and (self._stuck_since or time.monotonic())
        cluster = None
        if self._problem and self._stuck_since and time.monotonic() >= self._stuck_since + PATIENCE_S:
            problem, cluster = self._problem
            self.services.alerts.send("cluster", f"this node is out of sync with the cluster: {problem}")
        if cluster != self._confined_to:
            self.confine(cluster)
            self._confined_to = cluster

    def _sync(self, db: Connection, stamps: object) -> tuple[str, Files | None] | None:
        cluster = self._confined_to
        try:
            sync = Sync(db, self.files)
            cluster = sync.now.cluster
            if self.files.stamps() != stamps:
                return self._problem
            sync.catch_up()
            if self.loads(sync.now.here) and sync.now.edited:
                sync.publish()
        except ConfigError as error:
            return str(error), cluster
        return None


async def join(services: Services, registry: Registry, chores: Periodic) -> None:
    """Brings a starting node's files in step with the cluster's, or refuses. The chores then keep them so."""
    await check_storage(services)
    tools, allowlist = SharedToolFiles(services.settings), SharedAllowlist(services.settings)

    def tools_load(files: Files) -> bool:
        loaded = tools.sources(files) == registry.catalogue.files
        if not loaded and registry.problem:
            raise ConfigError(registry.problem)
        return loaded

    loops = (
        SyncLoop(
            services=services,
            files=tools,
            loads=tools_load,
            confine=lambda cluster: registry.confine(None if cluster is None else tools.sources(cluster)),
            loaded=lambda: (registry.catalogue.files, registry.problem),
        ),
        SyncLoop(
            services=services,
            files=allowlist,
            loads=allowlist.parse,
            confine=lambda cluster: services.egress.confine(None if cluster is None else allowlist.parse(cluster)),
        ),
    )
    try:
        await _join(services, registry, loops)
    except ConfigError:
        await asyncio.sleep(PATIENCE_S)
        await _join(services, registry, loops)
    for loop in loops:
        chores.every(POLL_S, loop.poll)


async def _join(services: Services, registry: Registry, loops: Sequence[SyncLoop]) -> None:
    await registry.refresh()
    await services.store.write(lambda db: start(db, loops))
    await registry.refresh()
    if registry.problem:
        raise ConfigError(f"the cluster's tool files do not load on this node: {registry.problem}")
    await registry.mount()


def start(db: Connection, loops: Sequence[SyncLoop]) -> None:
    """The first node with files gives them to the cluster. A node that is refused changes nothing, here or there."""
    syncs = [Sync(db, loop.files) for loop in loops]
    if own := [sync for sync in syncs if sync.now.version and not sync.now.may_take]:
        kinds = " and the ".join(sync.files.name for sync in own)
        error = ConfigError(f"this node and the cluster differ in the {kinds}, so it does not start; {REMEDY}")
        lines = [line for sync in own for line in sync.difference()]
        for line in lines[:SHOWN_LINES] + ["`reachbox config diff` shows the rest"] * (len(lines) > SHOWN_LINES):
            error.add_note(line)
        raise error
    pairs = zip(loops, syncs, strict=True)
    first = [sync for loop, sync in pairs if not sync.now.may_take and loop.loads(sync.now.here)]
    for sync in syncs:
        if sync.now.may_take:
            sync.take(sync.now.cluster)
    for sync in first:
        sync.publish()


async def edit_allowlist(services: Services, edit: Callable[[], T]) -> T:
    """In a cluster ``edit`` meets the latest rules, whichever node was asked, and is the cluster's on return."""

    def in_turn(db: Connection) -> T:
        sync = Sync(db, SharedAllowlist(services.settings))
        sync.catch_up()
        result = edit()
        if sync.compare().edited:
            sync.publish()
        return result

    return await (services.store.write(in_turn) if services.settings.broker_url else asyncio.to_thread(edit))


async def check_storage(services: Services) -> None:
    """Refuses a node that does not see the others' blobs, before it can save a workspace where they cannot read it."""
    store, blobs, marks = services.store, services.blobs, select(shared.c.digest).filter_by(name="storage")
    try:
        if not await store.execute(marks):
            await asyncio.to_thread(blobs.put, {(mark := f"mark-{new_id()}"): b"reachbox"})
            await store.write(lambda db: insert_new(db, shared, name="storage", version=1, digest=mark, files={}))
        await asyncio.to_thread(blobs.get, (await store.execute(marks))[0].digest)
    except OSError as error:
        raise ConfigError(
            f"this node cannot use the cluster's storage ({error.strerror or 'not found'}); "
            "set REACHBOX_STORAGE_URL to the same shared folder or bucket on every node"
        ) from None
