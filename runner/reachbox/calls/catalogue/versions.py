"""The history of one settings file's tool files, as they were written: secrets are never expanded into it."""

import asyncio
import difflib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, select

from reachbox.calls.caller import NotFound
from reachbox.calls.catalogue.load import read_files
from reachbox.config.settings import Settings
from reachbox.errors import ConfigError
from reachbox.files import replace_files
from reachbox.store import NOW, Repository, Store, insert_new, reading, writing
from reachbox.store.tables import catalogues

Files = Mapping[str, bytes]


@dataclass(frozen=True)
class Version:
    version: int
    created_at: float
    note: str


class Versions(Repository):
    def __init__(self, store: Store, settings: Settings) -> None:
        super().__init__(store)
        self._paths = settings.tools
        self._settings = str(settings.source or "")
        self._ours = catalogues.c.settings == self._settings

    @writing
    def record(self, db: Connection, files: Files, note: str = "loaded") -> int:
        """The number of the version that these files are: the latest if nothing changed, else a new one."""
        texts = {name: source.decode(errors="surrogateescape") for name, source in files.items()}
        newest = select(catalogues).where(self._ours).order_by(catalogues.c.version.desc()).limit(1)
        while True:
            latest = db.execute(newest).first()
            number: int = latest.version if latest else 0
            if latest and latest.files == texts:
                return number
            insert_new(
                db, catalogues, settings=self._settings, version=number + 1, files=texts, note=note, created_at=NOW
            )

    @reading
    def history(self, db: Connection) -> list[Version]:
        columns = select(catalogues.c.version, catalogues.c.created_at, catalogues.c.note)
        return [Version(*row) for row in db.execute(columns.where(self._ours).order_by(catalogues.c.version.desc()))]

    @reading
    def files(self, db: Connection, version: int) -> Files:
        wanted = catalogues.c.version == min(max(version, 0), 2**31 - 1)
        texts = db.scalar(select(catalogues.c.files).where(self._ours, wanted))
        if texts is None:
            raise NotFound(f"there is no version {version}; see `reachbox tools history`")
        return {name: text.encode(errors="surrogateescape") for name, text in texts.items()}

    async def diff(self, old: int, new: int | None = None) -> str:
        """A unified diff between two versions, or from one to the files as they are now."""
        before = await self.files(old)
        after = await (asyncio.to_thread(self._on_disk) if new is None else self.files(new))
        return await asyncio.to_thread("\n".join, difference(before, after, (str(old), str(new or "now"))))

    async def rollback(self, version: int, check: Callable[[Files], object]) -> int:
        """Writes a version's files back if ``check`` accepts them. What they replace is kept as a version first."""
        wanted, current = await self.files(version), self._on_disk()
        for name in wanted:
            if not any(Path(name).is_relative_to(path) for path in self._paths):
                raise ConfigError(f"version {version} has {name}, which the settings no longer list under tools")
        check(wanted)
        await self.record(current, "on disk before a rollback")
        emptied = {str(path): b"" for path in self._paths if str(path) in current}  # a listed file must exist
        restored = {**emptied, **wanted}
        await asyncio.to_thread(rewrite, current, restored)
        return await self.record(restored, f"rollback to {version}")

    def _on_disk(self) -> Files:
        return read_files(path for path in self._paths if path.exists())


def rewrite(before: Files, after: Files) -> None:
    """Makes one set of files into the other."""
    changed = {Path(name): source for name, source in after.items() if before.get(name) != source}
    try:
        replace_files(changed, remove=map(Path, before.keys() - after.keys()))
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename}: {error.strerror}; its folder must be writable") from None


def difference(before: Files, after: Files, labels: tuple[str, str]) -> Iterator[str]:
    """The lines of a unified diff."""
    for name in sorted(name for name in {*before, *after} if before.get(name) != after.get(name)):
        a, b = (side.get(name, b"").decode(errors="replace").splitlines() for side in (before, after))
        old, new = (f"{name}@{label}" for label in labels)
        yield from difflib.unified_diff(a, b, old, new, lineterm="")
        if a == b:
            yield f"{old} and {new} differ only in line ends or encoding, or one is empty and the other absent"
