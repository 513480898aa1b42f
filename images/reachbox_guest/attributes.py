"""A workspace's folders, modes and modification times: put in place before a run, and reported if it changes them."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator

from reachbox_guest import layout, wire
from reachbox_guest.channel import Channel
from reachbox_guest.tree import Found, WorkTree, unlink

_LATEST_NS = 2**63 - 1

Stat = tuple[int, int]  # as in wire.STAT


class KeptAttributes:
    def __init__(self, tree: WorkTree) -> None:
        self._tree = tree
        self._wanted: dict[str, Stat] = {}  # for the run that is arriving
        self._known: dict[str, Stat] = {}  # as they were last put in place or reported
        self._disturbed: set[str] = set()  # folders in which the host has added or removed something
        self._asked = False

    def expect(self, payload: bytes) -> str:
        """Returns the name."""
        self._wanted[name := payload[wire.STAT.size :].decode()] = wire.STAT.unpack_from(payload)
        return name

    def know(self, name: str, info: os.stat_result) -> None:
        """It is in place already, in an overlay's lower layer."""
        self._known[name] = _stat(info)

    def disturb(self, name: str) -> None:
        """The host is about to write or remove this."""
        while name := name.rpartition("/")[0]:
            self._disturbed.add(name)

    def stamp(self, name: str, descriptor: int) -> bool:
        """Give a file that the host has just written its attributes, if it has any."""
        if not (wanted := self._wanted.get(name)):
            return False
        os.fchmod(descriptor, stat.S_IMODE(wanted[0]))
        os.utime(descriptor, ns=(wanted[1], wanted[1]))
        self._known[name] = wanted
        return True

    def apply(self, asked: bool, *, only_changes: bool) -> Iterator[tuple[str, os.stat_result]]:
        """Make the rest as the host wants it, if it has asked. Yields each file that this changes.

        With ``only_changes``, what the host has not named stays, and it gives a mode of 0 for what is to go.
        """
        wanted, self._wanted, self._asked = self._wanted, {}, asked
        if only_changes:
            wanted = {name: each for name, each in (self._known | wanted).items() if each[0]}
        if asked and (wanted != self._known or self._disturbed):
            self._tree.unlock()
            self._remove_folders(_folders(self._known) - _folders(wanted))
            differing = {name for name, each in wanted.items() if each != self._known.get(name)}
            for name in _folders(wanted) - _folders(self._known):
                self.disturb(name)
            # Folders are made with the first thing in them, so the innermost goes first, and then nothing moves a time.
            for name in sorted(differing | (self._disturbed & wanted.keys()), reverse=True):
                if stat.S_ISDIR(wanted[name][0]):
                    self._set_folder(name, *wanted[name])
                else:
                    yield name, self._set_file(name, *wanted[name])
        self._known, self._disturbed = wanted if asked else self._known, set()

    def send_changes(self, channel: Channel, found: Found, sent: Collection[str], complete: bool) -> dict[str, object]:
        """Send those of each folder and file that is new or changed, and say which folders are gone."""
        if not self._asked:
            return {}
        before, self._known = self._known, {}
        for name, info in found.items():
            if name in before or name in sent or stat.S_ISDIR(info.st_mode):  # so, not the script itself
                now = self._known[name] = _stat(info)
                if name in sent or now != before.get(name):
                    send_attributes(channel, name, info)
        return {"deleted_folders": sorted(_folders(before) - _folders(self._known)) if complete else []}

    def _remove_folders(self, unwanted: set[str]) -> None:
        """But not one that a session stands in, which could then write nothing by a relative name."""
        occupied = _working_folders() if unwanted else set()
        for name in sorted(unwanted - occupied, reverse=True):
            self.disturb(name)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                folder, leaf = self._tree.parent(name)
                try:
                    if stat.S_ISDIR(os.lstat(leaf, dir_fd=folder).st_mode):
                        unlink(folder, leaf)
                finally:
                    os.close(folder)

    def _set_folder(self, name: str, mode: int, mtime_ns: int) -> None:
        folder, _ = self._tree.parent(f"{name}/", create=True)
        try:
            os.utime(folder, ns=(mtime_ns, mtime_ns))
            self._tree.set_mode(f"{name}/", stat.S_IMODE(mode))
        finally:
            os.close(folder)

    def _set_file(self, name: str, mode: int, mtime_ns: int) -> os.stat_result:
        folder, leaf = self._tree.parent(name)
        try:
            if stat.S_ISREG(os.lstat(leaf, dir_fd=folder).st_mode):
                os.chmod(leaf, stat.S_IMODE(mode), dir_fd=folder)
                os.utime(leaf, ns=(mtime_ns, mtime_ns), dir_fd=folder, follow_symlinks=False)
            return os.lstat(leaf, dir_fd=folder)
        finally:
            os.close(folder)


def send_attributes(channel: Channel, name: str, info: os.stat_result) -> None:
    channel.send(wire.ATTRIBUTES, wire.STAT.pack(*_stat(info)) + name.encode())
    channel.flush(down_to=wire.CHUNK)


def _stat(info: os.stat_result) -> Stat:
    """With no setuid, setgid or sticky bit."""
    return stat.S_IFMT(info.st_mode) | info.st_mode & 0o777, max(min(info.st_mtime_ns, _LATEST_NS), -_LATEST_NS)


def _folders(entries: dict[str, Stat]) -> set[str]:
    return {name for name, (mode, _) in entries.items() if stat.S_ISDIR(mode)}


def _working_folders() -> set[str]:
    """Those of every process, and the folders above them."""
    found = set()
    for process in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            name = os.readlink(f"/proc/{process}/cwd").removeprefix(f"{layout.WORK}/")
            while name:
                found.add(name)
                name = name.rpartition("/")[0]
    return found
