"""Where workspace files and large results are kept. A blob is written once, under a name that is never used again."""

import asyncio
import contextlib
import os
import posixpath
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

from reachbox.config.settings import Settings
from reachbox.errors import ConfigError
from reachbox.files import check_room
from reachbox.spool import Contents, Spool, Spooled, pieces
from reachbox.units import KIB, MIB

_SYNCS_AT_ONCE = 16
_BATCH = 8 * MIB
_SYNC_EVERY = 64 * MIB  # on some filesystems a commit of the database waits for all that is being synced
_S3_PART, _S3_PARTS = 8 * MIB, 10_000


class BlobWriter(Protocol):
    """Writes one blob in pieces. Call ``finish`` or, also after an error, ``abandon``."""

    def write(self, data: bytes | bytearray) -> None: ...

    def finish(self) -> None:
        """The blob is durable when this returns."""

    def abandon(self) -> None:
        """Removes what was written, as far as it can. Never raises."""


class Blobs(Protocol):
    """Its methods block, and are called on threads. Those that read a blob raise FileNotFoundError."""

    read_size: int  # how much to read at a time

    def put(self, blobs: Mapping[str, bytes]) -> None:
        """They are durable when this returns. After an OSError, delete them: a part may be there."""

    def get(self, name: str) -> bytes:
        """All of it, in memory."""

    def writer(self, name: str, most: int) -> BlobWriter:
        """For a blob of ``most`` bytes at most."""

    def read(self, name: str, start: int, end: int) -> bytes:
        """The bytes from ``start`` up to ``end``, which must be past it."""

    def delete(self, names: Collection[str]) -> None:
        """One that is absent is no error."""

    def abort_writes(self, names: Collection[str]) -> None:
        """Removes what a killed writer left and ``delete`` does not find."""


class FolderBlobs:
    read_size = MIB

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, blobs: Mapping[str, bytes]) -> None:
        self._make_folder()
        check_room(self._folder, sum(map(len, blobs.values())))
        paths = [self._folder / name for name in blobs]
        for path, data in zip(paths, blobs.values(), strict=True):
            with path.open("xb") as file:
                file.write(data)
        # Syncs that overlap share one commit of the filesystem's journal.
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
            list((threads.map if len(paths) > 2 else map)(_sync, paths))
        _sync_folder(self._folder)

    def get(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def writer(self, name: str, most: int) -> BlobWriter:
        self._make_folder()
        return _FileWriter(self._folder / name)

    def read(self, name: str, start: int, end: int) -> bytes:
        with (self._folder / name).open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            (self._folder / name).unlink(missing_ok=True)

    def abort_writes(self, names: Collection[str]) -> None:
        """A file is written under its own name."""

    def _make_folder(self) -> None:
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)


class _FileWriter:
    def __init__(self, path: Path) -> None:
        self._path, self._file, self._synced = path, path.open("xb"), 0
        self._syncer = ThreadPoolExecutor(1, "reachbox-sync")  # so that the disk is busy while more is written
        self._syncing: Future[None] | None = None

    def write(self, data: bytes | bytearray) -> None:
        check_room(self._path.parent, len(data))
        self._file.write(data)
        if self._file.tell() >= self._synced + _SYNC_EVERY:
            self._flush()
            self._syncing, self._synced = self._syncer.submit(os.fsync, self._file.fileno()), self._file.tell()

    def finish(self) -> None:
        self._flush()
        os.fsync(self._file.fileno())
        self._syncer.shutdown()
        self._file.close()
        _sync_folder(self._path.parent)

    def abandon(self) -> None:
        for step in (self._syncer.shutdown, self._file.close, self._path.unlink):
            with contextlib.suppress(OSError):
                step()

    def _flush(self) -> None:
        self._file.flush()
        if self._syncing:
            self._syncing.result()  # a later sync would not report its error again


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        _sync(folder, os.O_RDONLY)


def _sync(path: Path, access: int = os.O_WRONLY) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class RemoteBlobs:
    """S3, or anything else that fsspec has a driver for."""

    read_size = _S3_PART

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

    def writer(self, name: str, most: int) -> BlobWriter:
        with _as_os_errors():
            part = max(_S3_PART, most // _S3_PARTS + 1)
            return _RemoteWriter(self._files.open(f"{self._root}/{name}", "wb", block_size=part))

    def read(self, name: str, start: int, end: int) -> bytes:
        with _as_os_errors():
            return bytes(self._files.cat_file(f"{self._root}/{name}", start=start, end=end))

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError), _as_os_errors():
                self._files.rm_file(f"{self._root}/{name}")

    def abort_writes(self, names: Collection[str]) -> None:
        """S3 keeps the parts of an unfinished upload, unseen. A role that may not list them needs a lifecycle rule."""
        if not hasattr(self._files, "abort_mpu"):
            return
        bucket, _, folder = self._root.partition("/")
        with _as_os_errors(), contextlib.suppress(PermissionError):
            for key in (posixpath.join(folder, name) for name in names):
                for upload in self._files.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key).get(
                    "Uploads", ()
                ):
                    with contextlib.suppress(FileNotFoundError):
                        self._files.abort_mpu(bucket, key, upload["UploadId"])


class _RemoteWriter:
    def __init__(self, file: Any) -> None:
        self._file = file

    def write(self, data: bytes | bytearray) -> None:
        with _as_os_errors():
            self._file.write(data)

    def finish(self) -> None:
        with _as_os_errors():
            self._file.close()

    def abandon(self) -> None:
        with contextlib.suppress(Exception):
            self._file.closed = True  # or the garbage collector would finish it
        with contextlib.suppress(Exception):
            self._file.discard()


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


def put_all(blobs: Blobs, contents: Mapping[str, Contents]) -> None:
    """As ``Blobs.put``, reading only a part of what is spooled at a time."""
    batch, read = dict[str, bytes](), 0
    for name, data in contents.items():
        if isinstance(data, Spooled) and len(data) > _BATCH:
            put_joined(blobs, name, [data])
            continue
        batch[name] = bytes(data)
        if (read := read + len(data) * isinstance(data, Spooled)) > _BATCH:
            blobs.put(batch)
            batch, read = {}, 0
    if batch:
        blobs.put(batch)


def put_joined(blobs: Blobs, name: str, parts: Collection[Contents]) -> None:
    writer = blobs.writer(name, sum(map(len, parts)))
    try:
        for part in parts:
            for piece in pieces(part, MIB):
                writer.write(piece)
        writer.finish()
    except BaseException:
        writer.abandon()
        raise


class BlobCache:
    """The blobs that were last used, so that a run on an unchanged workspace reads no disk. None can go stale."""

    def __init__(self, blobs: Blobs, room: int = 96 * MIB) -> None:
        self._blobs, self._room = blobs, room
        # What one read may hold in memory. The rest goes to a spool and is not cached, which costs a folder little.
        self._in_memory = _BATCH if isinstance(blobs, FolderBlobs) else room
        self._held: OrderedDict[str, bytes] = OrderedDict()

    async def get(self, sizes: Mapping[str, int]) -> dict[str, Contents]:
        found: dict[str, Contents] = {name: self._held[name] for name in sizes if name in self._held}
        if missing := {name: size for name, size in sizes.items() if name not in found}:
            found |= await asyncio.to_thread(self._read, missing)
        self.keep(found)
        return found

    def peek(self, name: str) -> bytes | None:
        return self._held.get(name)

    def keep(self, contents: Mapping[str, Contents]) -> None:
        blobs = {name: data for name, data in contents.items() if isinstance(data, bytes)}
        self.forget(blobs)
        self._held.update(blobs)
        self._room -= sum(len(data) + KIB for data in blobs.values())
        while self._room < 0:
            self.forget([next(iter(self._held))])

    def forget(self, names: Collection[str]) -> None:
        self._room += sum(len(self._held.pop(name)) + KIB for name in names if name in self._held)

    def _read(self, sizes: Mapping[str, int]) -> dict[str, Contents]:
        found, spool, room, step = dict[str, Contents](), Spool(0), self._in_memory, self._blobs.read_size
        for name, size in sizes.items():
            if size <= room:
                found[name], room = self._blobs.get(name), room - size
            else:
                found[name] = spool.keep(
                    self._blobs.read(name, at, min(at + step, size)) for at in range(0, size, step)
                )
        return found
