"""Lets a script rename a folder of an unprivileged overlay's lower layer, which the kernel refuses with EXDEV.

Each rename waits for the supervisor, which first makes such a folder anew in the upper layer. The kernel then does the
rename as it was asked. Nothing is allowed or forbidden here, so a script that misleads this gets only its EXDEV.
"""

import contextlib
import errno
import os
import stat
import struct

from reachbox_guest import layout, syscalls

CALLS = ("rename", "renameat", "renameat2")  # an architecture may lack the first two
_OURS = 0x52424F58  # as a sixth argument, which no rename has, this lets the supervisor's own pass
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER, _SIXTH = 0, 56  # offsets in struct seccomp_data
_AT_FDCWD, _EXCHANGE = -100, 2
_PATH_MAX = 4096
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Renames:
    def __init__(self) -> None:
        """From here on, every rename by this thread or its descendants waits for ``answer``."""
        self._calls = {syscalls.numbers[name]: name for name in CALLS if name in syscalls.numbers}
        count = len(self._calls)
        steps = [
            (_LOAD, 0, 0, _NUMBER),
            *((_IF_EQUAL, count - index, 0, number) for index, number in enumerate(self._calls)),
            (_RETURN, 0, 0, _ALLOW),
            (_LOAD, 0, 0, _SIXTH),
            (_IF_EQUAL, 0, 1, _OURS),
            (_RETURN, 0, 0, _ALLOW),
            (_RETURN, 0, 0, _NOTIFY),
        ]
        self.listener = syscalls.SeccompFilter(b"".join(struct.pack("HBBI", *step) for step in steps)).listen()

    def answer(self) -> None:
        """Call it when ``listener`` is readable."""
        try:
            ticket, pid, number, arguments = syscalls.next_notification(self.listener)
        except OSError:
            return  # its process was interrupted
        error = 0
        try:
            for name in _to_be_moved(pid, self._calls[number], arguments):
                _make_movable(name)
        except OSError as failure:
            error = errno.ENOSPC * (failure.errno == errno.ENOSPC)
        except RecursionError:
            pass
        with contextlib.suppress(OSError):
            syscalls.answer_notification(self.listener, ticket, error)


def _to_be_moved(pid: int, call: str, arguments: tuple[int, ...]) -> list[str]:
    """The folders that this call moves within /work."""
    places = (_AT_FDCWD, arguments[0], _AT_FDCWD, arguments[1]) if call == "rename" else arguments[:4]
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        paths = [_path(pid, memory, *place) for place in (places[:2], places[2:])]
    finally:
        os.close(memory)
    moved = paths if call == "renameat2" and arguments[4] & _EXCHANGE else paths[:1]
    if not any(map(os.path.isdir, moved)):
        return []
    paths = [os.path.join(os.path.realpath(folder), leaf) for folder, leaf in map(os.path.split, paths)]
    if not all(path.startswith(f"{layout.WORK}/") for path in paths):
        return []
    return [path for path in paths[: len(moved)] if os.path.isdir(path) and not os.path.islink(path)]


def _path(pid: int, memory: int, folder: int, address: int) -> str:
    given = os.fsdecode(os.pread(memory, _PATH_MAX, address % 2**63).partition(b"\0")[0]).rstrip("/")
    folder = (folder + 2**31) % 2**32 - 2**31  # an int, in a register of 64 bits
    return os.path.join(os.readlink(f"/proc/{pid}/cwd" if folder == _AT_FDCWD else f"/proc/{pid}/fd/{folder}"), given)


def _make_movable(path: str) -> None:
    """If it fails, as when /work is full, the folder is as it was."""
    above, leaf = os.path.split(path)
    parent, spare = os.open(above, os.O_PATH | os.O_DIRECTORY), f".{os.urandom(8).hex()}"
    before = os.fstat(parent)
    try:
        try:
            syscalls.rename(parent, leaf, spare, _OURS)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            try:
                _link_tree(parent, leaf, parent, spare)
            except BaseException:
                _remove_tree(parent, spare)
                raise
            _remove_tree(parent, leaf)
        syscalls.rename(parent, spare, leaf, _OURS)
    finally:
        os.close(parent)
        os.utime(above, ns=(before.st_atime_ns, before.st_mtime_ns))


def _link_tree(source: int, name: str, target: int, new_name: str) -> None:
    """Links, so that a file that is open stays the same file."""
    info = os.lstat(name, dir_fd=source)
    if not stat.S_ISDIR(info.st_mode):
        os.link(name, new_name, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)
        return
    os.mkdir(new_name, 0o700, dir_fd=target)
    with contextlib.ExitStack() as opened:
        os.chmod(name, 0o700, dir_fd=source)
        opened.callback(os.chmod, name, stat.S_IMODE(info.st_mode), dir_fd=source)
        opened.callback(os.close, old := os.open(name, _FOLDER, dir_fd=source))
        opened.callback(os.close, new := os.open(new_name, _FOLDER, dir_fd=target))
        for leaf in os.listdir(old):
            _link_tree(old, leaf, new, leaf)
        os.utime(new, ns=(info.st_atime_ns, info.st_mtime_ns))
        os.fchmod(new, stat.S_IMODE(info.st_mode))


def _remove_tree(parent: int, name: str) -> None:
    """Also of folders that their owner is shut out of."""
    if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        os.unlink(name, dir_fd=parent)
        return
    os.chmod(name, 0o700, dir_fd=parent)
    folder = os.open(name, _FOLDER, dir_fd=parent)
    try:
        for leaf in os.listdir(folder):
            _remove_tree(folder, leaf)
    finally:
        os.close(folder)
    os.rmdir(name, dir_fd=parent)
