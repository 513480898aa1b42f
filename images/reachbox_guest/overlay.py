"""A /work that is an overlay: a workspace as its lower layer, under the container's own tmpfs.

The upper layer only tells where to look. What is there is read from /work itself, as the script saw it, so no whiteout
or extended attribute is ever interpreted here.
"""

import _socket
import contextlib
import os
import stat
import struct
from collections.abc import Callable, Iterator

from reachbox_guest import layout

# The kinds of overlay. Only the host's root can make the first, in which a rename or a chmod copies nothing.
REDIRECTING, UNPRIVILEGED = "redirecting", "unprivileged"
ONE_FILE = "one file"  # in place of a kind, for the mounter that gives out the states of snapshots
LOWER, UPPER, WORKDIR = "lower", "upper", "workdir"  # folders of the tmpfs, which the overlay then covers
MOUNTED = b"mounted"
_OF_LOWER = 1 << 63  # with xino=on, an inode of the lower layer shows as its own number with this bit set
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Overlay:
    """An entry of the lower layer is *tracked* from when it is first touched. The rest are as the host has them."""

    def __init__(self, mounter: int, layer: bytes, on_tracked: Callable[[str, os.stat_result], None]) -> None:
        """Has ``layer`` mounted. The socket to the mounter serves once, and is closed before any script runs."""
        for name in (LOWER, UPPER, WORKDIR):
            os.mkdir(f"{layout.WORK}/{name}", 0o755)
        tmpfs = os.open(layout.WORK, _FOLDER)
        _ask(mounter, layer)
        self._lower, self._upper = (os.open(name, _FOLDER, dir_fd=tmpfs) for name in (LOWER, UPPER))
        os.close(tmpfs)
        os.chdir(layout.WORK)
        self._on_tracked = on_tracked
        self._tracked: dict[str, dict[str, os.stat_result]] = {}  # a folder's prefix -> its entries in the lower layer
        self._whole: set[str] = set()  # prefixes below which all is tracked
        self._files: dict[int, str] = {}  # tracked ones, by their inode as /work shows it

    def track(self, name: str) -> Iterator[tuple[str, os.stat_result]]:
        """It and the folders above it. Yields those that were not tracked before."""
        prefix = ""
        for leaf in name.split("/"):
            if leaf not in self._tracked.get(prefix, ()) and (info := self._track(prefix, leaf)):
                yield prefix + leaf, info
            prefix += f"{leaf}/"

    def entries(self, prefix: str, folder: int) -> Iterator[tuple[str, os.stat_result]]:
        """Those of a folder of /work that are tracked, or that may differ from the lower layer's."""
        for leaf in self._suspects(prefix, folder):
            below = self._track(prefix, leaf)
            try:
                info = os.lstat(leaf, dir_fd=folder)
            except FileNotFoundError:
                info = None
            if below and stat.S_ISDIR(below.st_mode) and not (info and stat.S_ISDIR(info.st_mode)):
                self._track_whole(f"{prefix}{leaf}/")
            if info:
                yield leaf, info

    def has_folder(self, name: str) -> bool:
        """Whether the lower layer does, for a name that is tracked."""
        below = self._below(name)
        return bool(below and stat.S_ISDIR(below.st_mode))

    def origin(self, name: str, info: os.stat_result) -> str | None:
        """The file of the lower layer from which this one is still read, under whichever name."""
        if origin := self._files.get(info.st_ino):
            with contextlib.suppress(FileNotFoundError):
                # A copy of the attributes alone takes no room, and /work shows the room that its origin takes.
                if os.lstat(name, dir_fd=self._upper).st_blocks or (info.st_size and not info.st_blocks):
                    return None
            if (below := self._below(origin)) and below.st_size == info.st_size:
                return origin
        return None

    def open_origin(self, origin: str) -> int:
        return os.open(origin, os.O_RDONLY, dir_fd=self._lower)

    def _suspects(self, prefix: str, folder: int) -> Iterator[str]:
        below = self._below(prefix[:-1])
        if prefix and not (below and os.fstat(folder).st_ino == below.st_ino | _OF_LOWER):
            if self.has_folder(prefix[:-1]):  # it was made anew, or another was moved here
                self._track_whole(prefix)
            yield from _names(".", folder)
            return
        yield from (tracked := {*self._tracked.get(prefix, ())})
        with contextlib.suppress(FileNotFoundError):
            yield from (leaf for leaf in _names(prefix or ".", self._upper) if leaf not in tracked)

    def _below(self, name: str) -> os.stat_result | None:
        folder, slash, leaf = name.rpartition("/")
        return self._tracked.get(folder + slash, {}).get(leaf)

    def _track(self, prefix: str, leaf: str) -> os.stat_result | None:
        """The lower layer's entry, if it has one."""
        if info := self._below(name := prefix + leaf):
            return info
        if prefix and not self.has_folder(prefix[:-1]):
            return None
        try:
            info = self._tracked.setdefault(prefix, {})[leaf] = os.lstat(name, dir_fd=self._lower)
        except FileNotFoundError:
            return None
        if stat.S_ISREG(info.st_mode):
            self._files[info.st_ino | _OF_LOWER] = name
        self._on_tracked(name, info)
        return info

    def _track_whole(self, prefix: str) -> None:
        if prefix not in self._whole:
            for leaf in [*_names(prefix, self._lower)]:
                if (info := self._track(prefix, leaf)) and stat.S_ISDIR(info.st_mode):
                    self._track_whole(f"{prefix}{leaf}/")
            self._whole.add(prefix)


def _ask(mounter: int, layer: bytes) -> None:
    asking, namespace = _socket.socket(fileno=mounter), os.open("/proc/self/ns/mnt", os.O_RDONLY)
    try:
        asking.sendmsg([layer], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", namespace))])
        if (answer := asking.recv(4096)) != MOUNTED:
            raise OSError(f"its workspace was not mounted: {answer.decode() or 'the mounter has ended'}")
    finally:
        asking.close()
        os.close(namespace)


def open_state(mounter: int, name: bytes) -> int:
    """The socket to that mounter serves once too. A second descriptor comes, which is left open."""
    asking = _socket.socket(fileno=mounter)
    try:
        asking.send(name)
        answer, rights, _, _ = asking.recvmsg(64, _socket.CMSG_LEN(8))
    finally:
        asking.close()
    if answer != MOUNTED:
        raise OSError("its snapshot was not opened")
    return int(struct.unpack("2i", rights[0][2])[0])


def _names(path: str, start: int) -> Iterator[str]:
    folder = os.open(path, _FOLDER, dir_fd=start)
    try:
        with os.scandir(folder) as entries:
            yield from (entry.name for entry in entries)
    finally:
        os.close(folder)
