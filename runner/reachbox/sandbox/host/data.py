"""What of the host's a user shows to runs, read-only: the folder at /data, and the paths of ``sandbox.mounts``."""

import contextlib
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from reachbox.errors import BadRequest, Unavailable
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
        self.devices: tuple[int, ...] = ()  # of the filesystems in it: a container does not see one mounted later
        self._folders: dict[str, int] = {}  # each folder in it -> when it had last changed, as of its last scan
        self.check()

    @property
    def is_large(self) -> bool:
        return len(self._folders) > 100

    def check(self) -> None:
        """Refuse a socket or a pipe, which a read-only mount would still let a run talk through.

        One can appear at any time, so every run checks. Only the folders that changed are listed again.
        """
        self._follow()
        root, known, seen = self._root, self._folders, {}
        pending, devices = [*known], set()
        while pending:
            folder = pending.pop()
            try:
                changed = (info := os.lstat(folder)).st_ctime_ns
                devices.add(info.st_dev)
                if changed != known.get(folder):
                    pending += [inner for inner in _subfolders(folder, self._called) if inner not in known]
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                if not os.access(folder, os.X_OK):
                    seen[folder] = -1  # a run cannot enter it either
                    continue
                raise BadRequest(f"cannot check {folder!r} for sockets: {error.strerror}; make it readable") from None
            # Timestamps are coarse: a folder that changed just now may change again and show the same one.
            seen[folder] = changed if time.time_ns() - changed > 2 * 10**9 else -1
        if root == self._root:  # else a check on another thread has found it replaced
            self._folders, self.devices = {root: -1, **seen}, tuple(sorted(devices))

    def confirm(self, listed: list[str]) -> None:
        """A remote engine would mount a folder of its own machine that happens to have the same path."""
        try:
            ours = set(map(ascii, os.listdir(self.path)))
        except OSError as error:
            raise Unavailable(f"cannot read data {str(self.path)!r}: {error.strerror}") from None
        if (ours or listed) and ours.isdisjoint(listed):
            raise Unavailable(f"the engine cannot see {self.path}; pass the files with --file instead of --data")

    def _follow(self) -> None:
        """A folder that has taken the place of the last is judged afresh."""
        try:
            identity = _identity(self.path)
        except OSError:
            identity = ()
        with contextlib.suppress(OSError):
            if identity == self._identity == _identity(self._root):  # the second differs if only its name changed
                return
        target = Path(os.path.realpath(self.path))
        self._require_kind(target)
        for private in map(Path.resolve, self._protected):
            if private.is_relative_to(target) or target.is_relative_to(private):
                raise BadRequest(
                    f"{self._called} {str(target)!r} would show runs {private}, which is Reachbox's own; "
                    "name another folder"
                )
        self._root, self._folders, self._identity = str(target), {str(target): -1}, identity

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
    return info.st_dev, info.st_ino, getattr(info, "st_birthtime", 0)


def _subfolders(folder: str, called: str) -> list[str]:
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                found.append(entry.path)
            elif not entry.is_file(follow_symlinks=False) and not entry.is_symlink():
                kind = {stat.S_IFSOCK: "socket", stat.S_IFIFO: "pipe"}.get(stat.S_IFMT(entry.stat().st_mode), "device")
                raise BadRequest(f"{called} holds a {kind}, {entry.path!r}, that a run could talk through; move it out")
    return found
