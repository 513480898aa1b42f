"""What is mounted inside a folder of the host's. A container does not see what is mounted there after it started."""

import contextlib
import os
import select
import stat
import weakref
from typing import NamedTuple

from reachbox_guest import layout


class MountPoint(NamedTuple):
    device: int = 0
    inode: int = 0
    kind: int = stat.S_IFDIR


class MountPoints:
    """Only Linux has this. Raises OSError without /proc."""

    def __init__(self, root: str) -> None:
        self._below = os.path.join(root, "")
        descriptor = os.open("/proc/self/mounts", os.O_RDONLY)
        self.close = weakref.finalize(self, os.close, descriptor)
        self._changes = select.poll()
        self._changes.register(descriptor, select.POLLPRI)
        self._stale = True
        self._found: dict[str, MountPoint] = {}

    def may_have_changed(self) -> bool:
        """The kernel says so once, for a change anywhere."""
        self._stale |= bool(self._changes.poll(0))
        return self._stale

    def current(self) -> dict[str, MountPoint]:
        if self.may_have_changed():
            found = {path: MountPoint() for path, _ in layout.mount_table() if path.startswith(self._below)}
            for path in found:
                with contextlib.suppress(OSError):
                    found[path] = MountPoint((info := os.lstat(path)).st_dev, info.st_ino, stat.S_IFMT(info.st_mode))
            self._found, self._stale = found, False
        return self._found
