"""Watches a folder with inotify, and prints a line of JSON for each change."""

import contextlib
import ctypes
import errno
import json
import os
import re
import struct
from collections.abc import Iterator

from reachbox_guest.interactive.file_operations import WRITING, describe
from reachbox_guest.interactive.user import valid_text

_EVENT = struct.Struct("iIII")  # a watch, a mask, a cookie, and the length of the name that follows
_MODIFY, _ATTRIBUTES, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _ONLY_FOLDER, _IS_FOLDER = 0x4000, 0x8000, 0x1000000, 0x40000000
_KINDS = {
    _MODIFY: "write",
    _ATTRIBUTES: "chmod",
    _MOVED_FROM: "rename",
    _MOVED_TO: "create",
    _CREATE: "create",
    _DELETE: "remove",
}
_NAMELESS = re.compile(rb"#\d+")  # what the kernel calls a file with no name
_libc = ctypes.CDLL(None, use_errno=True)


def watch(path: str, recursive: bool) -> None:
    """Its first line is empty, and says that the watch is in place. It returns when the folder is gone."""
    with contextlib.closing(_Watches(path)) as watches, open(1, "wb", closefd=False) as out:
        watches.add("")
        if recursive:
            watches.add_beneath("")
        out.write(b"\n")
        while "" in watches.folders.values():
            out.flush()
            for name, kind in watches.changes(recursive):
                change: dict[str, object] = {"name": valid_text(name), "kind": kind}
                with contextlib.suppress(OSError):
                    change["info"] = None if kind in ("remove", "rename") else describe(os.path.join(path, name))
                out.write(json.dumps(change).encode() + b"\n")


class _Watches:
    def __init__(self, top: str) -> None:
        self._top, self._inotify = top, _checked(_libc.inotify_init1(0))
        self.folders: dict[int, str] = {}  # from the top

    def close(self) -> None:
        os.close(self._inotify)

    def add(self, folder: str) -> None:
        path = os.fsencode(os.path.join(self._top, folder))
        self.folders[_checked(_libc.inotify_add_watch(self._inotify, path, sum(_KINDS) | _ONLY_FOLDER))] = folder

    def add_beneath(self, folder: str) -> list[str]:
        """Returns all that it holds, which may have been made before it was watched."""
        found = []
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            self.add(folder)
            for entry in [*os.scandir(os.path.join(self._top, folder))]:
                found.append(name := os.path.join(folder, entry.name))
                found += self.add_beneath(name) if entry.is_dir(follow_symlinks=False) else ()
        return found

    def changes(self, recursive: bool) -> Iterator[tuple[str, str]]:
        data, at = os.read(self._inotify, 2**16), 0
        while at < len(data):
            number, mask, _, length = _EVENT.unpack_from(data, at)
            leaf, at = data[at + _EVENT.size : at + _EVENT.size + length].rstrip(b"\0"), at + _EVENT.size + length
            if mask & _OVERFLOW:
                raise OSError(errno.EOVERFLOW, "The folder changed faster than its changes were read")
            if mask & _IGNORED:
                self.folders.pop(number, None)
            elif leaf and not leaf.startswith(WRITING.encode()) and number in self.folders:
                name, kind = os.path.join(self.folders[number], os.fsdecode(leaf)), _KINDS[mask & ~_IS_FOLDER]
                is_gone = kind in ("write", "chmod") and not os.path.lexists(os.path.join(self._top, name))
                if is_gone and _NAMELESS.fullmatch(leaf):
                    continue
                inside = self.add_beneath(name) if recursive and mask & _IS_FOLDER and kind == "create" else ()
                yield name, kind
                yield from ((each, "create") for each in inside)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
