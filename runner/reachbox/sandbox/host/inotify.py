"""Linux's inotify, read on demand. The kernel queues an event before the call that caused it returns."""

import ctypes
import os
import struct
import weakref
from pathlib import Path
from typing import NamedTuple

MOVED_FROM, MOVED_TO, CREATE, MOVE_SELF = 0x40, 0x80, 0x100, 0x800
OVERFLOW, IGNORED = 0x4000, 0x8000
_ONLY_FOLDER, _NO_FOLLOW = 0x1000000, 0x2000000
_HEADER = struct.Struct("iIII")

# Those that change only through this kernel's own calls on them, by their numbers in statfs: ext2 to ext4, XFS, Btrfs,
# F2FS, bcachefs, tmpfs, SquashFS and EROFS. A network disk, FUSE, an overlay or ZFS can change with no event.
_REPORTING = {0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0xCA451A4E, 0x01021994, 0x73717368, 0xE0F5E1E2}


class Event(NamedTuple):
    watch: int
    kind: int
    name: str


class Inotify:
    """Its methods raise OSError."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self.share = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2  # other programs need some
        self._descriptor = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self.close = weakref.finalize(self, os.close, self._descriptor)

    def reports_all_changes(self, path: str) -> bool:
        """Of the filesystem that ``path`` is on."""
        statfs = (ctypes.c_ulong * 64)()
        _checked(self._libc.statfs(os.fsencode(path), statfs))
        return statfs[0] in _REPORTING

    def add(self, folder: str, kinds: int) -> int:
        """A folder that is already watched, under any name, gives the same number again."""
        mask = kinds | _ONLY_FOLDER | _NO_FOLLOW
        return _checked(self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), mask))

    def remove(self, watch: int) -> None:
        self._libc.inotify_rm_watch(self._descriptor, watch)  # it fails if the folder has gone, and the watch with it

    def waiting(self) -> int:
        """How many bytes of events there are to read."""
        import fcntl  # Windows lacks both
        import termios

        return int(struct.unpack("i", fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4)))[0])

    def events(self) -> list[Event]:
        """All that came before this call."""
        data = os.read(self._descriptor, size) if (size := self.waiting()) else b""
        found, at = [], 0
        while at < len(data):
            watch, kind, _, length = _HEADER.unpack_from(data, at)
            at += _HEADER.size + length
            found.append(Event(watch, kind, os.fsdecode(data[at - length : at].rstrip(b"\0"))))
        return found


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
