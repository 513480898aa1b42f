"""The folder that runs see, read-only, at /data."""

import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

from reachbox.errors import BadRequest, Unavailable


class DataFolder:
    def __init__(self, path: str | os.PathLike[str], protected: Iterable[Path]) -> None:
        self.path = Path(path).expanduser().resolve()
        if not self.path.is_dir():
            advice = "pass one file with --file" if self.path.exists() else "check the path"
            raise BadRequest(f"data {os.fspath(path)!r} is not a folder; {advice}")
        for private in map(Path.resolve, protected):
            if private.is_relative_to(self.path) or self.path.is_relative_to(private):
                raise BadRequest(
                    f"data {str(self.path)!r} would show runs {private}, which is Reachbox's own; name another folder"
                )
        self._folders = {str(self.path): -1}  # each folder in it -> when it had last changed, as of its last scan
        self.check()

    @property
    def is_large(self) -> bool:
        return len(self._folders) > 100

    def check(self) -> None:
        """Refuse a socket or a pipe, which a read-only mount would still let a run talk through.

        One can appear at any time, so every run checks. Only the folders that changed are listed again.
        """
        known, seen = self._folders, {}
        pending = [*known]
        while pending:
            folder = pending.pop()
            try:
                changed = os.lstat(folder).st_ctime_ns
                if changed != known.get(folder):
                    pending += [inner for inner in _subfolders(folder) if inner not in known]
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                if not os.access(folder, os.X_OK):
                    seen[folder] = -1  # a run cannot enter it either
                    continue
                raise BadRequest(f"cannot check {folder!r} for sockets: {error.strerror}; make it readable") from None
            # Timestamps are coarse: a folder that changed just now may change again and show the same one.
            seen[folder] = changed if time.time_ns() - changed > 2 * 10**9 else -1
        self._folders = {str(self.path): -1, **seen}

    def confirm(self, listed: list[str]) -> None:
        """A remote engine would mount a folder of its own machine that happens to have the same path."""
        try:
            ours = set(map(ascii, os.listdir(self.path)))
        except OSError as error:
            raise BadRequest(f"cannot read data {str(self.path)!r}: {error.strerror}") from None
        if (ours or listed) and ours.isdisjoint(listed):
            raise Unavailable(f"the engine cannot see {self.path}; pass the files with --file instead of --data")


def _subfolders(folder: str) -> list[str]:
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                found.append(entry.path)
            elif not entry.is_file(follow_symlinks=False) and not entry.is_symlink():
                kind = {stat.S_IFSOCK: "socket", stat.S_IFIFO: "pipe"}.get(stat.S_IFMT(entry.stat().st_mode), "device")
                raise BadRequest(f"data holds a {kind}, {entry.path!r}, that a run could talk through; move it out")
    return found
