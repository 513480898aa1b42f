"""Writing files so that no reader sees a part, and noticing that somebody else has written one."""

import errno
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")
Stamp = tuple[int, ...] | None

_ACCESS_LIST = "system.posix_acl_access"
_RESERVE = 8 * 2**20  # the database is often on the same disk, and needs room even to record a deletion


def stamp(path: Path) -> Stamp:
    """Changes whenever the file does, or a link on the way to it. None only if there is no file."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return (error.errno or 0,)
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


class Watcher(Generic[T]):
    """Follows files by their stamps, which ``look`` gives.

    It polls because notifications miss edits: behind a link, in a folder that is replaced or made later, and on a
    network mount.
    """

    def __init__(self, look: Callable[[], T]) -> None:
        self._look = look
        self._seen: T | None = None

    async def settled(self) -> T | None:
        """The stamps if the last poll saw the same, so that a half-written file is not taken for the real one."""
        import asyncio  # start-up time

        stamps = await asyncio.to_thread(self._look)
        last, self._seen = self._seen, stamps
        return stamps if stamps == last else None


def check_room(folder: Path | str, size: int) -> None:
    import shutil  # start-up time

    disk = shutil.disk_usage(folder)
    if disk.total and size > disk.free - min(_RESERVE, disk.total // 10):  # some network disks give no figures
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def replace_file(path: Path, content: bytes) -> None:
    with drafted(path, content) as draft:
        draft.replace(path)


def replace_files(contents: Mapping[Path, bytes], *, remove: Iterable[Path] = (), private: bool = True) -> None:
    """All are drafted first, so that a full disk changes none. A link stays one, and missing folders are made."""
    try:
        with ExitStack() as stack:
            drafts = {}
            for path, content in contents.items():
                (real := path.resolve()).parent.mkdir(parents=True, exist_ok=True)
                drafts[path] = stack.enter_context(drafted(real, content, private=private)), real
            for path in remove:
                path.unlink()
            for path in drafts:
                os.replace(*drafts[path])
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # the caller's name for it, not the draft's


@contextmanager
def drafted(
    path: Path, content: bytes | Iterable[bytes], *, private: bool = True, durable: bool = True
) -> Iterator[Path]:
    """A file that is ready to take the place of ``path``. It is removed unless it has.

    An old file's owner and rights are kept. A new one follows the umask unless it is ``private``. ``durable`` waits
    for the disk.
    """
    old = path.stat() if path.exists() else None
    mode = 0o600 if old or private else 0o666
    draft = path.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            if old:
                _copy_access(path, old, file.fileno())
            elif private:  # what root adds to a service's folder is the service's
                _copy_owner(path.parent.stat(), file.fileno())
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _copy_owner(old: os.stat_result, descriptor: int) -> None:
    if sys.platform != "win32":
        for owner in (old.st_uid, -1):
            with suppress(OSError):  # as for root without capabilities, or on a share
                os.fchown(descriptor, owner, old.st_gid)
                return


def _copy_access(source: Path, old: os.stat_result, descriptor: int) -> None:
    """Owner, group, mode and access list. A group that cannot be kept does not pass its rights to another."""
    if sys.platform != "win32":
        _copy_owner(old, descriptor)
        same_group = os.fstat(descriptor).st_gid == old.st_gid
        if same_group and hasattr(os, "getxattr"):
            with suppress(OSError):
                os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(source, _ACCESS_LIST))
        mode = old.st_mode & 0o777
        with suppress(OSError):  # some disks have no modes
            os.fchmod(descriptor, mode if same_group else mode & (0o707 | (mode & 0o7) << 3))
