"""Keeps the tool files and the allowlist the same on every node, by way of the database."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from sqlalchemy import Connection, bindparam, func, select

from reachbox.calls.adapter import Services
from reachbox.calls.call import new_id
from reachbox.calls.functions import Stamp, stamp
from reachbox.calls.loading import yaml_files
from reachbox.calls.registry import Registry
from reachbox.calls.values import digest
from reachbox.egress.allowlist import Allowlist
from reachbox.egress.state import replace_file
from reachbox.errors import ConfigError
from reachbox.store import Repository, insert_new, reading, writing
from reachbox.store.jobs import shared

Files = Mapping[str, str]  # by the number of their root, then their path below it

_NEWER = select(shared.c.version, shared.c.files).order_by(shared.c.version.desc()).limit(1)
_NEWER = _NEWER.where(shared.c.name == bindparam("name"), shared.c.version > bindparam("known"))


class Mirror(Repository, ABC):
    """An edit that loads here becomes the next version. A version from elsewhere is written over the files here."""

    name: str

    def __init__(self, services: Services, roots: tuple[Path, ...]) -> None:
        super().__init__(services.store)
        self._alerts = services.alerts
        self._roots = roots
        self._version = 0
        self._agreed: Files | None = None  # the files here when they were last that version
        self._stamps: dict[Path, Stamp] | None = None
        self._files: Files = {}

    @abstractmethod
    def _loads(self, files: Files) -> bool: ...

    async def poll(self) -> None:
        # The database first: on a folder that nodes share, the files are then never older than what it said.
        newer = await self._newer()
        if not await asyncio.to_thread(self._settled):
            return
        files = self._files
        if newer and newer[1] == files:
            self._version, self._agreed = newer[0], files
        elif files != self._agreed and not self._loads(files):
            return  # somebody is at work on them, and must neither lose that nor pass it on
        elif await self._is_edit(files, behind=bool(newer)):
            if newer and self._agreed is not None:
                self._alerts.send(
                    "cluster", f"two nodes changed the {self.name} at once, and the later stands; check it"
                )
            self._version, self._agreed = await self._publish(files), files
        elif newer:
            await asyncio.to_thread(self._write, newer[1])
            self._version, self._agreed = newer

    async def _is_edit(self, files: Files, behind: bool) -> bool:
        """A node that starts with no files, or with an earlier version's, is out of date rather than edited."""
        if files == self._agreed:
            return False
        return self._agreed is not None or not behind or (bool(files) and not await self._was_version(files))

    def _settled(self) -> bool:
        """Reads the files if they changed. True once two polls agree, so that none is half written."""
        named = {
            path: Path(str(number), path.relative_to(root)).as_posix()
            for number, root in enumerate(self._roots)
            for path in yaml_files([root])
        }
        stamps = {path: found for path in named if (found := stamp(path))}
        if stamps == self._stamps:
            return True
        self._files = {named[path]: path.read_bytes().decode(errors="surrogateescape") for path in stamps}
        self._stamps = dict(stamps)
        return False

    def _path(self, name: str) -> Path:
        number, *below = name.split("/")
        if int(number) >= len(self._roots) or ".." in below:
            raise ConfigError(f"another node's settings list other {self.name}; give every node the same list")
        return self._roots[int(number)].joinpath(*below)

    def _write(self, files: Files) -> None:
        changed = {self._path(name): text for name, text in files.items() if self._files.get(name) != text}
        for path, text in changed.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path.resolve(), text.encode(errors="surrogateescape"))
        for name in self._files.keys() - files.keys():
            self._path(name).unlink(missing_ok=True)

    async def _newer(self) -> tuple[int, Files] | None:
        rows = await self.store.execute(_NEWER, name=self.name, known=self._version)
        return (rows[0].version, rows[0].files) if rows else None

    @reading
    def _was_version(self, db: Connection, files: Files) -> bool:
        return bool(db.scalar(select(shared.c.version).filter_by(name=self.name, digest=digest(files)).limit(1)))

    @writing
    def _publish(self, db: Connection, files: Files) -> int:
        while True:
            version = (db.scalar(select(func.max(shared.c.version)).filter_by(name=self.name)) or 0) + 1
            if insert_new(db, shared, name=self.name, version=version, digest=digest(files), files=files):
                return version


class ToolFiles(Mirror):
    name = "tool files"

    def __init__(self, services: Services, registry: Registry) -> None:
        super().__init__(services, services.settings.tools)
        self._registry = registry

    def _loads(self, files: Files) -> bool:
        on_disk = {str(self._path(name)): text.encode(errors="surrogateescape") for name, text in files.items()}
        return on_disk == self._registry.catalogue.files


class AllowlistFile(Mirror):
    name = "allowlist"

    def __init__(self, services: Services) -> None:
        super().__init__(services, (services.settings.allowlist_path,))

    def _loads(self, files: Files) -> bool:
        try:
            for text in files.values():
                Allowlist.parse(text.encode(errors="surrogateescape"), self._roots[0])
        except ConfigError:
            return False
        return True


async def join(services: Services, registry: Registry) -> list[Callable[[], Awaitable[None]]]:
    """Brings a starting node's files in step with the cluster's. Gives the polls that keep them so."""
    await check_storage(services)
    polls = [mirror.poll for mirror in (ToolFiles(services, registry), AllowlistFile(services))]
    for poll in (*polls, registry.poll):
        for _ in range(2):
            await poll()
    return [*polls]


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
