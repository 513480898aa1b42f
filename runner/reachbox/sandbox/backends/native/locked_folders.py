"""Folders that last as long as the process that holds a lock on them. The next to make one sweeps those left over."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator

PREFIX = "reachbox-"


def claim(folder: str, destroy: Callable[[str], None]) -> int:
    """Make ``folder``, locked for as long as this process lives, and sweep the ones beside it that nobody holds."""
    parent = os.path.dirname(folder)
    with _locked(parent, fcntl.LOCK_EX):  # so that no sweeper finds a folder between its making and its locking
        for name in os.listdir(parent):
            if name.startswith(PREFIX):
                with contextlib.suppress(OSError), _locked(f"{parent}/{name}", fcntl.LOCK_EX | fcntl.LOCK_NB):
                    destroy(f"{parent}/{name}")
        os.mkdir(folder)
        lock = os.open(folder, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock


@contextlib.contextmanager
def _locked(folder: str, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
