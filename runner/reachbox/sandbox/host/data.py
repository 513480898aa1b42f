"""What of the host's a user shows to runs, read-only: the folder at /data, and the paths of ``sandbox.mounts``."""

import asyncio
import contextlib
import os
import stat
import threading
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from reachbox.errors import BadRequest, Unavailable
from reachbox.sandbox.host.special_files import SpecialFile, SpecialFileSearch
from reachbox_guest import layout

# A mount may lie in the first few of a container's own places, but in none of the rest, and may hold none at all.
_SCRATCH = ("/tmp", "/var/tmp", "/dev/shm", layout.HOME)
_RESERVED = (
    *(layout.WORK, layout.ENVIRONMENT, layout.GUEST, layout.LAYER, layout.INTERPRETER),
    *("/proc", "/sys", "/dev", "/etc/passwd"),
)


class HostPath(NamedTuple):
    """What a path led to when a container mounted it. A mount stays with that, whatever later takes its name."""

    path: str
    identity: tuple[float, ...]

    @classmethod
    def of(cls, path: Path, devices: tuple[int, ...] = ()) -> "HostPath":
        try:
            return cls(os.path.realpath(path), _identity(path) + devices)
        except OSError as error:
            raise Unavailable(f"cannot show runs {str(path)!r}: {error.strerror}") from None


class Shown:
    """The paths of the host that each container mounts, by their paths inside."""

    def __init__(self, data: str | os.PathLike[str] | None, mounts: Iterable[Path], protected: Iterable[Path]) -> None:
        self.protected = tuple(protected)
        self.data = None if data is None else DataFolder(data, self.protected)
        found = [HostMount(path, self.protected, beside_data=bool(self.data)) for path in mounts]
        self.folders: dict[str, DataFolder] = {str(mount.path): mount for mount in found}
        self.folders |= {layout.DATA: self.data} if self.data else {}

    async def check(self) -> None:
        for folder in self.folders.values():
            if not folder.is_unchanged():
                await asyncio.to_thread(folder.check)

    def close(self) -> None:
        for folder in self.folders.values():
            folder.close()

    def sources(self) -> dict[str, HostPath]:
        return {inside: HostPath.of(folder.path, folder.devices) for inside, folder in self.folders.items()}

    def replaced(self, sources: dict[str, HostPath]) -> Path | None:
        """A path that no longer leads where it did when ``sources`` were taken."""
        for inside, source in sources.items():
            folder = self.folders[inside]
            with contextlib.suppress(OSError):
                if _identity(folder.path) + folder.devices == source.identity:
                    continue
            return folder.path
        return None


class DataFolder:
    _called = "data"

    def __init__(self, path: str | os.PathLike[str], protected: Iterable[Path]) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()  # its links are followed anew for each run
        self._protected = tuple(protected)
        self._identity: tuple[float, ...] = ()
        self._root = ""
        self.devices: tuple[int, ...] = ()  # of what is mounted in it: a container does not see what comes later
        self._search: SpecialFileSearch | None = None  # a file has none
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._begun = self._passed = 0  # the numbers of the latest checks
        self._confirmed: tuple[tuple[float, ...], list[str]] | None = None
        self.check()

    def is_unchanged(self) -> bool:
        """True only if ``check`` would pass. This does not block."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self._is_in_place() and (not self._search or self._search.is_unchanged())
        finally:
            self._lock.release()

    def check(self) -> None:
        """Refuse a socket or a pipe, which a read-only mount would still let a run talk through.

        One can appear at any time, so every run checks. Those that wait for their turn together share one check.
        """
        earlier = self._begun
        with self._lock:
            if self._passed > earlier:
                return
            self._begun += 1
            if not self._is_in_place():
                self._follow()
            try:
                if self._search:
                    self._search.search()
                    self.devices = self._search.filesystems
            except SpecialFile as found:
                raise BadRequest(
                    f"{self._called} holds a {found.kind}, {found.path!r}, that a run could talk through; move it out"
                ) from None
            except OSError as error:
                where = error.filename or self._root
                raise BadRequest(f"cannot check {where!r} for sockets: {error.strerror}; make it readable") from None
            self._passed = self._begun

    def close(self) -> None:
        """Gives back its watches. A later check begins afresh."""
        with self._lock:
            self._drop_search()

    def confirm(self, listed: list[str]) -> None:
        """A remote engine would mount a folder of its own machine that happens to have the same path."""
        if listed and self._confirmed == (self._identity, listed):
            return
        try:
            same = layout.has_any(self.path, listed) if listed else not layout.some_names(self.path)
        except OSError as error:
            raise Unavailable(f"cannot read data {str(self.path)!r}: {error.strerror}") from None
        if not same:
            raise Unavailable(f"the engine cannot see {self.path}; pass the files with --file instead of --data")
        self._confirmed = self._identity, listed

    def _is_in_place(self) -> bool:
        """The root's identity differs if only its name changed. A forked process would share its parent's events."""
        try:
            return self._identity == _identity(self.path) == _identity(self._root) and self._pid == os.getpid()
        except OSError:
            return False

    def _follow(self) -> None:
        """A folder that has taken the place of the last is judged afresh."""
        self._drop_search()
        try:
            identity = _identity(self.path)
        except OSError:
            identity = ()
        target = Path(os.path.realpath(self.path))
        self._require_kind(target)
        for private in map(Path.resolve, self._protected):
            if private.is_relative_to(target) or target.is_relative_to(private):
                raise BadRequest(
                    f"{self._called} {str(target)!r} would show runs {private}, which is Reachbox's own; "
                    "name another folder"
                )
        self._search = None if target.is_file() else SpecialFileSearch(str(target))
        self._root, self._identity, self._pid = str(target), identity, os.getpid()

    def _drop_search(self) -> None:
        if self._search:
            self._search.close()
        self._search, self._identity = None, ()

    def _require_kind(self, target: Path) -> None:
        if not os.path.isdir(target):
            advice = "pass one file with --file" if os.path.exists(target) else "check the path"
            raise BadRequest(f"data {str(self.path)!r} is not a folder; {advice}")


class HostMount(DataFolder):
    """A path of ``sandbox.mounts``. Runs see it at the same path, and it may be a file."""

    _called = "sandbox.mounts"

    def __init__(self, path: Path, protected: Iterable[Path], *, beside_data: bool) -> None:
        inside = PurePosixPath(os.path.abspath(path))
        if not inside.is_absolute():
            raise BadRequest(f"sandbox.mounts {str(path)!r} is no path that a Linux container can have; use --data")
        reserved = (*_RESERVED, *[layout.DATA] * beside_data)
        in_scratch = any(map(inside.is_relative_to, _SCRATCH))
        for own in (*_SCRATCH, *reserved):
            if PurePosixPath(own).is_relative_to(inside) or (inside.is_relative_to(own) and not in_scratch):
                raise BadRequest(
                    f"sandbox.mounts {str(path)!r} overlaps {own}, which a container has for itself; "
                    "name another path, which may be a link to this one"
                )
        super().__init__(inside, protected)

    def _require_kind(self, target: Path) -> None:
        if not os.path.isdir(target) and not os.path.isfile(target):
            raise BadRequest(f"sandbox.mounts {str(self.path)!r} is not a folder or a regular file; check the path")


def _identity(path: Path | str) -> tuple[float, ...]:
    """A mount keeps its inode's number from being used again, except through a virtual machine: hence the birth."""
    info = os.stat(path)
    return info.st_dev, info.st_ino, getattr(info, "st_birthtime", 0), stat.S_IFMT(info.st_mode)
