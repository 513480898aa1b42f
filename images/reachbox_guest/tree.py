"""The folders of /work.

A script controls this tree, and in a session it may change it at any moment. So every step goes from a folder's
descriptor to one name, and follows no link.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator

from reachbox_guest import layout, names

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

Found = dict[str, os.stat_result]
Lister = Callable[[str, int], Iterator[tuple[str, os.stat_result]]]  # given a folder's prefix and descriptor


class WorkTree:
    def __init__(self, before_change: Callable[[str], None]) -> None:
        self._root = os.open(layout.WORK, _FOLDER)
        self._list: Lister = _every_entry
        self._before_change = before_change  # is told when a file has to make way for a folder
        self._locked: dict[str, int] = {}  # folders that their owner is shut out of, as prefixes -> their modes
        self._unlocked = False

    def follow_mount(self, entries: Lister) -> None:
        """An overlay now covers /work. A survey looks only at its ``entries``."""
        os.close(self._root)
        self._root, self._list = os.open(layout.WORK, _FOLDER), entries

    def note_mode(self, prefix: str, mode: int) -> None:
        """Of a folder that no survey has seen, while all are locked."""
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            self._locked[prefix] = mode

    def survey(self, is_known: Callable[[str], bool], whole: bool = False) -> tuple[Found, Found, dict[str, str], bool]:
        """The files, the folders, why the rest is left out, and whether that is all. Leaves every folder unlocked.

        A ``__pycache__`` is passed over unless it ``is_known``. ``whole`` takes in all of an overlay's lower layer.
        """
        files: Found = {}
        folders: Found = {}
        skipped: dict[str, str] = {}
        waiting, seen, complete = [("", os.fstat(self._root).st_mode)], 0, True
        self._locked, self._unlocked = {}, True
        while waiting:
            prefix, mode = waiting.pop()
            try:
                if mode & stat.S_IRWXU != stat.S_IRWXU:
                    self.set_mode(prefix, stat.S_IMODE(mode))
                for leaf, info in self._entries(prefix, _every_entry if whole else self._list):
                    name, seen = prefix + leaf, seen + 1
                    if seen > names.MAX_ENTRIES:
                        return (
                            files,
                            folders,
                            {"*": f"/work holds over {names.MAX_ENTRIES:,} entries", **skipped},
                            False,
                        )
                    if leaf == "__pycache__" and stat.S_ISDIR(info.st_mode) and not is_known(name):
                        continue
                    if reason := names.problem(name):
                        skipped[name] = reason
                    elif stat.S_ISDIR(info.st_mode):
                        folders[name] = info
                        waiting.append((name + "/", info.st_mode))
                    elif stat.S_ISREG(info.st_mode):
                        files[name] = info
                    else:
                        skipped[name] = names.NOT_FILES.get(stat.S_IFMT(info.st_mode), "it is not a regular file")
            except OSError as error:
                skipped[prefix or "*"], complete = f"it cannot be listed: {error.strerror}", False
        return files, folders, skipped, complete

    def set_mode(self, prefix: str, mode: int) -> None:
        """Of a folder, while all are unlocked. Its owner keeps every right until ``lock``."""
        self._locked.pop(prefix, None)
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            self._locked[prefix] = mode
        self._chmod(prefix, mode | stat.S_IRWXU)

    def unlock(self) -> None:
        if not self._unlocked:
            self._unlocked = True
            for prefix, mode in sorted(self._locked.items()):
                with contextlib.suppress(OSError):
                    self._chmod(prefix, mode | stat.S_IRWXU)

    def lock(self) -> None:
        """Give each folder the mode that it is meant to have, the innermost first."""
        if self._unlocked:
            self._unlocked = False
            for prefix, mode in sorted(self._locked.items(), reverse=True):
                with contextlib.suppress(OSError):  # the host has removed it, or put a file in its place
                    self._chmod(prefix, mode)

    def parent(self, name: str, create: bool = False) -> tuple[int, str]:
        """A new descriptor for the folder that holds ``name``, and the name's last part."""
        *parts, leaf = name.split("/")
        folder = os.dup(self._root)
        for part in parts:
            try:
                if create:
                    self._make_folder(folder, part, name)
                inner = os.open(part, _FOLDER, dir_fd=folder)
            finally:
                os.close(folder)
            folder = inner
        return folder, leaf

    def _chmod(self, prefix: str, mode: int) -> None:
        if not prefix:
            return os.fchmod(self._root, mode)
        folder, leaf = self.parent(prefix.removesuffix("/"))
        try:
            if stat.S_ISDIR(os.lstat(leaf, dir_fd=folder).st_mode):
                os.chmod(leaf, mode, dir_fd=folder)
        finally:
            os.close(folder)

    def _entries(self, prefix: str, entries: Lister) -> Iterator[tuple[str, os.stat_result]]:
        folder, _ = self.parent(prefix)
        try:
            yield from entries(prefix, folder)
        finally:
            os.close(folder)

    def _make_folder(self, folder: int, leaf: str, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(leaf, dir_fd=folder).st_mode):
                return
            self._before_change(name)
            os.unlink(leaf, dir_fd=folder)
        os.mkdir(leaf, 0o755, dir_fd=folder)


def _every_entry(_: str, folder: int) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            yield entry.name, entry.stat(follow_symlinks=False)


def unlink(folder: int, name: str) -> None:
    """Whatever has that name, if anything does."""
    try:
        os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        return
    except IsADirectoryError:
        import shutil  # slow to import, and seldom needed

        shutil.rmtree(name, dir_fd=folder)
