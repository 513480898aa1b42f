"""Egress's private folder, which several processes share."""

import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reachbox.errors import Unavailable
from reachbox.settings import state_dir

_LOCK_SECONDS = 10


def folder() -> Path:
    return state_dir() / "egress"


@contextmanager
def locked(name: str) -> Iterator[Path]:
    """The path of ``name`` in the folder, while no other process or thread holds it."""
    from filelock import FileLock

    path = folder() / name
    try:
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        with FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):
            yield path
    except OSError as error:
        raise Unavailable(f"cannot write {path}: {error}; set REACHBOX_STATE to a writable folder") from None


def replace_file(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, never a part. A new file is private; an old one keeps owner and mode."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if path.exists():
            old = path.stat()
            os.chmod(temporary, stat.S_IMODE(old.st_mode))
            if sys.platform != "win32" and (os.geteuid() == 0 or old.st_gid in os.getgroups()):
                os.chown(temporary, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
