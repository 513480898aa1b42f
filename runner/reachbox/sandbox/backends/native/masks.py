"""Hides the entries of a system folder that do not show, at the cost of one mount however many they are.

The folder is the lower layer of a read-only overlay. The layer above it, its mask, has a whiteout for each such entry.
"""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from typing import Any

from reachbox.sandbox.backends.native import system


class Mask:
    def __init__(self, name: str, outside: str, kind: str, ways: set[str]) -> None:
        self.name, self.outside = name, outside
        self.folders, hidden = system.scan(outside, kind)
        # Nothing can be mounted beneath a whiteout, so an entry on the way to a mount is left to be covered instead.
        self.spared = [entry for entry in hidden if f"{outside}/{entry}" in ways]
        self.hidden = [entry for entry in hidden if entry not in self.spared]

    def write(self, mask_folder: int) -> None:
        """Add whatever of this mask is not yet in that folder."""
        for folder, mode in self.folders.items():
            with contextlib.suppress(FileExistsError):
                os.mkdir(f"{self.name}/{folder}", dir_fd=mask_folder)
                os.chmod(f"{self.name}/{folder}", stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=mask_folder)
        for entry in self.hidden:
            with contextlib.suppress(FileExistsError):
                os.mknod(f"{self.name}/{entry}", stat.S_IFCHR, os.makedev(0, 0), dir_fd=mask_folder)


class InstallWatcher:
    """Makes the masks. This process gets SIGIO when something is installed afterwards, and they need making again.

    That is dnotify. Users often run out of inotify's watches, and closing those would delay the keeper's exit.
    """

    def __init__(self) -> None:
        self._watched: set[tuple[int, int]] = set()

    def masks(self, view: dict[str, Any], spec: dict[str, Any]) -> dict[str, Mask]:
        """For each filtered folder of the view, by its path inside."""
        ways = {way for path in (*view["mounts"], *view["filtered"], *spec["sources"]) for way in _ways_to(path)}
        made = {}
        self._watch("/usr/bin")  # an upgrade shows here, and an overlay may go on showing the files from before it
        for number, (inside, (outside, kind)) in enumerate(view["filtered"].items()):
            self._watch(outside)
            made[inside] = Mask(str(number), outside, kind, ways)
            for folder in made[inside].folders:
                self._watch(f"{outside}/{folder}")
        return made

    def _watch(self, folder: str) -> None:
        with contextlib.suppress(OSError):  # a kernel may lack it; each new template still gets new masks
            info = os.stat(folder)
            if (info.st_dev, info.st_ino) not in self._watched:
                self._watched.add((info.st_dev, info.st_ino))
                fcntl.fcntl(os.open(folder, os.O_RDONLY), fcntl.F_NOTIFY, fcntl.DN_CREATE | fcntl.DN_MULTISHOT)


def _ways_to(path: str) -> Iterator[str]:
    """Each entry of the host's that a lookup of ``path`` passes through."""
    for way in {path, os.path.realpath(path)}:
        while way != "/":
            way, name = os.path.split(way)
            yield os.path.join(os.path.realpath(way), name)
