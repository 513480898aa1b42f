"""Egress's private folder, which several processes share."""

import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reachbox.config.settings import state_dir
from reachbox.errors import Unavailable

_LOCK_SECONDS = 10


def folder() -> Path:
    return state_dir() / "egress"


@contextmanager
def writing(name: str) -> Iterator[Path]:
    """The path of ``name`` in the folder, which is made if need be."""
    path = folder() / name
    try:
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        yield path
    except OSError as error:
        raise Unavailable(f"cannot write {path}: {error}; set REACHBOX_STATE to a writable folder") from None


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Waits until no other process or thread holds ``name``, so never use it on an event loop."""
    from filelock import FileLock

    with writing(name) as path, FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):
        yield


def replace_file(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part. A new file is private; an old one keeps owner and mode."""
    with drafted(path, content) as draft:
        os.replace(draft, path)


@contextmanager
def drafted(path: Path, content: bytes) -> Iterator[str]:
    """A file that is ready to take the place of ``path``. It is removed unless it has."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        old = (path if path.exists() else path.parent).stat()  # what root adds to a service's folder is the service's
        if path.exists():
            os.chmod(draft, stat.S_IMODE(old.st_mode))
        if sys.platform != "win32" and (os.geteuid() == 0 or old.st_gid in os.getgroups()):
            with suppress(PermissionError):  # as for root without capabilities, or on a share
                os.chown(draft, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        yield draft
    finally:
        Path(draft).unlink(missing_ok=True)
