"""Where workspace files and large results are kept. A blob is written once, under a name that is never used again."""

import asyncio
import contextlib
import errno
import os
import shutil
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from reachbox.config.settings import Settings
from reachbox.errors import ConfigError
from reachbox.units import KIB, MIB

_SYNCS_AT_ONCE = 16
_RESERVE = 8 * MIB  # the database is often on the same disk, and needs room even to record a deletion


class Blobs(Protocol):
    """Its methods block, and are called on threads."""

    def put(self, blobs: Mapping[str, bytes]) -> None:
        """They are durable when this returns. After an OSError, delete them: a part may be there."""

    def get(self, name: str) -> bytes:
        """Raises FileNotFoundError."""

    def delete(self, names: Collection[str]) -> None:
        """One that is absent is no error."""


class FolderBlobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, blobs: Mapping[str, bytes]) -> None:
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        disk, size = shutil.disk_usage(self._folder), sum(map(len, blobs.values()))
        if disk.total and size > disk.free - min(_RESERVE, disk.total // 10):  # some network disks give no figures
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        paths = [self._folder / name for name in blobs]
        for path, data in zip(paths, blobs.values(), strict=True):
            with path.open("xb") as file:
                file.write(data)
        # Syncs that overlap share one commit of the filesystem's journal.
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
            list((threads.map if len(paths) > 2 else map)(_sync, paths))
        if os.name == "posix":
            _sync(self._folder, os.O_RDONLY)

    def get(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)


def _sync(path: Path, access: int = os.O_WRONLY) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class RemoteBlobs:
    """S3, or anything else that fsspec has a driver for."""

    def __init__(self, url: str) -> None:
        try:
            import fsspec  # type: ignore[import-untyped]  # the s3 extra

            self._files, self._root = fsspec.url_to_fs(url.rstrip("/"))
        except (ImportError, ValueError) as error:
            raise ConfigError(f"cannot use storage_url: {error}; s3:// needs the s3 extra") from None

    def put(self, blobs: Mapping[str, bytes]) -> None:
        with _as_os_errors():
            self._files.pipe({f"{self._root}/{name}": data for name, data in blobs.items()})

    def get(self, name: str) -> bytes:
        with _as_os_errors():
            return bytes(self._files.cat_file(f"{self._root}/{name}"))

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError), _as_os_errors():
                self._files.rm_file(f"{self._root}/{name}")


@contextlib.contextmanager
def _as_os_errors() -> Iterator[None]:
    """Drivers have errors of their own, whose messages may name the endpoint."""
    try:
        yield
    except FileNotFoundError:
        raise
    except Exception as error:
        raise OSError(0, f"the storage failed with {type(error).__name__}") from error


def blobs_for(settings: Settings) -> Blobs:
    return FolderBlobs(folder) if (folder := settings.blob_folder) else RemoteBlobs(settings.storage_url or "")


class BlobCache:
    """The blobs that were last used, so that a run on an unchanged workspace reads no disk. None can go stale."""

    def __init__(self, blobs: Blobs, room: int = 96 * MIB) -> None:
        self._blobs, self._room = blobs, room
        self._held: OrderedDict[str, bytes] = OrderedDict()

    async def get(self, names: Collection[str]) -> dict[str, bytes]:
        found = {name: self._held[name] for name in names if name in self._held}
        if missing := [name for name in names if name not in found]:
            found |= await asyncio.to_thread(lambda: {name: self._blobs.get(name) for name in missing})
        self.keep(found)
        return found

    def keep(self, blobs: Mapping[str, bytes]) -> None:
        self.forget(blobs)
        self._held.update(blobs)
        self._room -= sum(len(data) + KIB for data in blobs.values())
        while self._room < 0:
            self.forget([next(iter(self._held))])

    def forget(self, names: Collection[str]) -> None:
        self._room += sum(len(self._held.pop(name)) + KIB for name in names if name in self._held)
