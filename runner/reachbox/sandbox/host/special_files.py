"""Finds any socket, pipe or device below a folder, again and again, at the cost of what has changed.

A folder is either *watched*, so that inotify names each new entry, or *polled*: its timestamp is read at each search,
and it is listed if that has changed. A folder is watched before it is listed, and only if the one above it is. So
whatever makes a watched path lead elsewhere is an event or a mount, and whatever is in doubt is searched afresh.
"""

import contextlib
import errno
import heapq
import os
import stat
import sys
import time
from dataclasses import dataclass, field
from itertools import chain

from reachbox.sandbox.host import inotify
from reachbox.sandbox.host.mount_points import MountPoint, MountPoints

FEW_FOLDERS, FEW_ENTRIES = 100, 1000  # so little is quick to poll, and then takes none of the user's watches
_COARSE_NS = 2 * 10**9  # a folder that changed this recently may change again and show the same timestamp
_CHANGES = inotify.CREATE | inotify.MOVED_TO | inotify.MOVED_FROM | inotify.MOVE_SELF
_KINDS = {stat.S_IFSOCK: "socket", stat.S_IFIFO: "pipe"}


class SpecialFile(Exception):
    def __init__(self, path: str, mode: int) -> None:
        self.path, self.kind = path, _KINDS.get(stat.S_IFMT(mode), "device")


@dataclass(slots=True)
class _Folder:
    watch: int | None = None
    device: int | None = None
    stamp: tuple[int, ...] = ()  # as of its last listing, if that can be relied on
    inner: set[str] = field(default_factory=set)


class SpecialFileSearch:
    """For one thread at a time, of the process that made it."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._mount_points: MountPoints | None = None
        self._mounted: dict[str, MountPoint] = {}
        self._inotify: inotify.Inotify | None = None
        self._unseen: list[str] = []  # a heap, which gives a folder before what is in it
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                self._mount_points = MountPoints(root)
        self._begin()

    @property
    def filesystems(self) -> tuple[int, ...]:
        """Numbers that change when something is mounted in it."""
        if self._mount_points:
            return tuple(chain.from_iterable(self._mounted.values()))
        return tuple(sorted({folder.device or 0 for folder in self._folders.values()} - {0}))

    def close(self) -> None:
        for held in (self._inotify, self._mount_points):
            if held:
                held.close()

    def is_unchanged(self) -> bool:
        """True only if a search would find nothing. This is quick, and so may say False when it would not."""
        if not self._clean or len(self._polled) > FEW_FOLDERS:
            return False
        if (self._mount_points and self._mount_points.may_have_changed()) or (
            self._inotify and self._inotify.waiting()
        ):
            return False
        try:
            return all(_stamp(os.lstat(path)) == self._folders[path].stamp for path in self._polled)
        except OSError:
            return False

    def search(self) -> None:
        """Raises SpecialFile, or OSError for a folder that a run could enter but that cannot be listed."""
        self._clean = False
        try:
            self._take_mounts()
            self._take_events()
            self._unseen = sorted({*self._unseen, *self._polled, *{self._root} - self._folders.keys()})
            self._look_at_unseen()
            while self._take_mounts():  # a look may have made an automounter mount something
                self._look_at_unseen()
        except (SpecialFile, OSError):
            raise  # the next search goes on from there
        except BaseException:
            self._begin()
            raise
        self._clean = self._root in self._folders

    def _begin(self, *, may_watch: bool = True) -> None:
        """Forgets everything."""
        if self._inotify:
            self._inotify.close()
        self._inotify, self._may_watch, self._clean = None, may_watch and bool(self._mount_points), False
        self._folders: dict[str, _Folder] = {}
        self._watched: dict[int, str] = {}
        self._polled: set[str] = set()
        self._unseen = [self._root]

    def _begin_watching(self) -> None:
        self._begin(may_watch=False)
        with contextlib.suppress(OSError):  # the user may have too many
            self._inotify = inotify.Inotify()

    def _take_mounts(self) -> bool:
        mounted = self._mount_points.current() if self._mount_points else {}
        for path, point in mounted.items():  # a listing shows the plain file that a mounted socket covers
            if not stat.S_ISDIR(point.kind):
                _require_plain(path, point.kind)
        if changed := mounted != self._mounted:
            self._mounted = mounted
            self._begin()
        return changed

    def _take_events(self) -> None:
        for watch, kind, name in self._inotify.events() if self._inotify else ():
            folder = self._watched.get(watch)
            if kind & inotify.OVERFLOW or (folder == self._root and not name):
                self._begin()
                return
            if folder and (name or kind & inotify.IGNORED):
                self._forget(path := os.path.join(folder, name) if name else folder)
                heapq.heappush(self._unseen, path)

    def _look_at_unseen(self) -> None:
        while self._unseen:
            path = heapq.heappop(self._unseen)
            try:
                if path == self._root or os.path.dirname(path) in self._folders:  # else it is seen when that is listed
                    self._look_at(path)
            except (FileNotFoundError, NotADirectoryError):
                self._forget(path)
            except (SpecialFile, OSError):
                heapq.heappush(self._unseen, path)
                raise
            if self._may_watch and len(self._folders) > FEW_FOLDERS:
                self._begin_watching()

    def _look_at(self, path: str) -> None:
        try:
            if not stat.S_ISDIR((info := os.lstat(path)).st_mode):
                self._forget(path)
                _require_plain(path, info.st_mode)
            elif folder := self._folders.get(path) or self._add(path, info):
                self._list(path, folder, info)
        except PermissionError:
            if os.access(path, os.X_OK):
                raise
            self._forget(path)  # a run cannot enter it either, but that may change with no event
            self._add(path, None)

    def _list(self, path: str, folder: _Folder, info: os.stat_result) -> None:
        if (stamp := _stamp(info)) == folder.stamp:
            return
        settled, folder.device = time.time_ns() - info.st_ctime_ns > _COARSE_NS, info.st_dev
        with os.scandir(path) as entries:
            for count, entry in enumerate(entries):
                if count == FEW_ENTRIES and self._may_watch:
                    self._begin_watching()
                    return
                if not (entry.is_file(follow_symlinks=False) or entry.is_symlink() or entry.path in self._folders):
                    heapq.heappush(self._unseen, entry.path)
        folder.stamp = stamp if settled else ()

    def _add(self, path: str, info: os.stat_result | None) -> _Folder | None:
        """With no ``info`` it is polled. None if the search has begun again."""
        above = None if path == self._root else self._folders[os.path.dirname(path)]
        try:
            watch = self._watch(path, info, above) if info else None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.ENOMEM):  # the user has run out of watches, so give these back
                self._begin(may_watch=False)
                return None
            watch = None
        folder = self._folders[path] = _Folder(watch)
        if above:
            above.inner.add(path)
        if watch is None:
            self._polled.add(path)
        else:
            self._watched[watch] = path
        return folder

    def _watch(self, path: str, info: os.stat_result, above: _Folder | None) -> int | None:
        if not self._inotify or len(self._watched) >= self._inotify.share or (above and above.watch is None):
            return None
        if not (above and above.device == info.st_dev) and not self._inotify.reports_all_changes(path):
            return None
        watch = self._inotify.add(path, _CHANGES)
        return None if watch in self._watched else watch  # it is mounted twice, or was moved just now

    def _forget(self, top: str) -> None:
        """A folder and all below it."""
        if top not in self._folders:
            return
        if top != self._root:
            self._folders[os.path.dirname(top)].inner.discard(top)
        pending = [top]
        while pending:
            folder = self._folders.pop(path := pending.pop())
            pending += folder.inner
            self._polled.discard(path)
            if self._inotify and folder.watch is not None:
                del self._watched[folder.watch]
                self._inotify.remove(folder.watch)


def _stamp(info: os.stat_result) -> tuple[int, ...]:
    return info.st_dev, info.st_ino, info.st_ctime_ns


def _require_plain(path: str, mode: int) -> None:
    if not stat.S_ISREG(mode) and not stat.S_ISLNK(mode):
        raise SpecialFile(path, mode)
