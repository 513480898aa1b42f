"""The files that a session holds open while the host replaces or removes them between its cells.

A descriptor goes on leading to the old file, so what a later cell writes through it reaches nobody. Putting the new
contents into the old file would be worse: a database, or a writer with a position, would build on what it remembers.
"""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator

from reachbox_guest import layout, names, wire

_PREFIX = f"{layout.WORK}/"


class _HeldFile:
    """One file, however many descriptors lead to it."""

    def __init__(self, name: str, link: str, inode: int) -> None:
        self.name, self.link, self.inode = name, link, inode
        self.flags: list[int] = []
        self.descriptor = self.checksum = 0  # ours, once it is stale
        self.mentioned = False

    @property
    def is_updated(self) -> bool:
        """As a database is: read and written through one descriptor."""
        return any(flags & os.O_ACCMODE == os.O_RDWR for flags in self.flags)


class ReplacedFiles:
    def __init__(self) -> None:
        self._before: dict[str, _HeldFile] | None = None  # as the host began to change files
        self._disturbed: set[str] = set()
        self._stale: dict[int, _HeldFile] = {}

    def before_change(self, name: str) -> None:
        """The host is about to replace or remove this. The session's processes are paused."""
        if self._before is None:
            held = _held().values()
            self._before = {file.name: file for file in held if _inode(_PREFIX + file.name) == file.inode}
        self._disturbed.add(names.database_of(name) or "")

    def is_log(self, name: str) -> bool:
        """Text that is only appended to can take new contents in place, and its writers carry on from the new end."""
        if not (file := (self._before or {}).get(name)):
            return False
        if any(flags & (os.O_ACCMODE | os.O_APPEND) != os.O_WRONLY | os.O_APPEND for flags in file.flags):
            return False
        with contextlib.suppress(OSError), open(file.link, "r+b") as log:
            return os.fstat(log.fileno()).st_nlink == 1 and b"\0" not in log.read(wire.CHUNK)
        return False

    def after_changes(self) -> None:
        for name, file in (self._before or {}).items():
            if file.inode in self._stale:
                continue
            if _inode(_PREFIX + name) != file.inode or (name in self._disturbed and file.is_updated):
                with contextlib.suppress(FileNotFoundError):  # its process was dying
                    file.descriptor = _open(file.link)
                    file.checksum = _checksum(file.descriptor)
                    self._stale[file.inode] = file
        self._before, self._disturbed = None, set()

    def after_cell(self, written: Collection[str], deleted: Collection[str]) -> tuple[list[str], list[str]]:
        """The stale files that the cell wrote to, and those that it should be warned of."""
        lost, warned = [], []
        held = _held() if self._stale else {}
        for file in [*self._stale.values()]:
            checksum, journals = _checksum(file.descriptor), [file.name + end for end in names.JOURNAL_ENDINGS]
            is_held = file.inode in held
            if checksum != file.checksum or (
                file.is_updated and any(name in deleted or (is_held and name in written) for name in journals)
            ):
                lost.append(file.name)
            elif is_held and (file.is_updated or not file.mentioned):
                warned.append(file.name)
            file.checksum, file.mentioned = checksum, True
            if not is_held:
                os.close(self._stale.pop(file.inode).descriptor)
        return sorted({*lost}), sorted({*warned} - {*lost})


def _held() -> dict[int, _HeldFile]:
    """The files of /work that any other process has open, by inode."""
    found: dict[int, _HeldFile] = {}
    for link in _links():
        with contextlib.suppress(OSError):
            if (path := os.readlink(link)).startswith(_PREFIX) and stat.S_ISREG((info := os.stat(link)).st_mode):
                with open(link.replace("/fd/", "/fdinfo/"), "rb") as about:
                    flags = int(about.read().partition(b"flags:")[2].split()[0], 8)
                file = _HeldFile(path.removeprefix(_PREFIX), link, info.st_ino)
                found.setdefault(file.inode, file).flags.append(flags)
    return found


def _links() -> Iterator[str]:
    for process in filter(str.isdigit, os.listdir("/proc")):
        if int(process) != os.getpid():
            with contextlib.suppress(OSError):
                yield from [f"/proc/{process}/fd/{number}" for number in os.listdir(f"/proc/{process}/fd")]


def _inode(path: str) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None


def _open(link: str) -> int:
    try:
        return os.open(link, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:
        os.chmod(link, 0o600)
        return os.open(link, os.O_RDONLY | os.O_NONBLOCK)


def _checksum(descriptor: int) -> int:
    """A sparse file may be of any size, so only as much is read as it takes up."""
    info = os.fstat(descriptor)
    checksum = hash((info.st_size, info.st_mtime_ns))
    for start in range(0, min(info.st_size, info.st_blocks * 512), wire.CHUNK):
        checksum = hash((checksum, os.pread(descriptor, wire.CHUNK, start)))
    return checksum
