"""File operations. Each is done by a child of the supervisor, which can reach no more than the caller's code can."""

import _signal as signal  # type: ignore[import-not-found]
import contextlib
import errno
import json
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from reachbox_guest import layout, meters, wire
from reachbox_guest.interactive.user import valid_text

_METADATA = "user.reachbox."  # begins the name of each extended attribute that holds an item of it
WRITING = ".reachbox-writing-"  # begins the name that a file with no name has for a moment under gVisor
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}

Info = dict[str, object]


def perform(asked: dict[str, Any]) -> object:
    """Contents come on standard input, and contents and listings leave on standard output."""
    try:
        return _OPERATIONS[asked["operation"]](**asked["arguments"])
    except OSError as error:
        error.filename = error.filename if isinstance(error.filename, str) else asked["arguments"].get("path")
        raise


def warm_up() -> None:
    """Takes the page faults of an operation, and touches no file."""
    json.dumps(perform({"operation": "write", "arguments": {"path": os.devnull, "metadata": {}}}))


def describe(path: str) -> Info:
    info = os.stat(path) if path in (layout.USER_HOME, layout.WORKSPACE) else os.lstat(path)  # links under Docker
    found: Info = {
        "path": valid_text(path),
        "kind": _kind(info),
        "mode": info.st_mode,
        "owner": _account(info.st_uid, os.getuid()),
        "group": _account(info.st_gid, os.getgid()),
        "size": info.st_size,
        "mtime_ns": info.st_mtime_ns,
    }
    with contextlib.suppress(OSError):
        if stat.S_ISLNK(info.st_mode):
            found["link_target"] = valid_text(os.readlink(path))
            found["target_kind"] = _kind(os.stat(path))
        elif names := _metadata_names(path):
            values = (os.getxattr(path, name).decode(errors="replace") for name in names)
            found["metadata"] = dict(zip((valid_text(name[len(_METADATA) :]) for name in names), values, strict=True))
    return found


def _metadata_names(file: str | int) -> list[str]:
    try:
        return [name for name in os.listxattr(file) if name.startswith(_METADATA)]
    except OSError:
        return []


def _kind(info: os.stat_result) -> str:
    return _KINDS.get(stat.S_IFMT(info.st_mode), "other")


def _account(number: int, own: int) -> str:
    """The container knows no other user, and all that is not its own is as good as root's."""
    return layout.INTERACTIVE_USER if number == own else "root"


def _read(path: str, offset: int) -> None:
    with open(path, "rb", buffering=0) as file, open(1, "wb", closefd=False) as out:
        if offset:
            file.seek(offset)
        while piece := file.read(wire.CHUNK):
            out.write(piece)
            out.flush()


def _write(path: str, metadata: dict[str, str]) -> Info:
    """All of the input first waits in a file with no name, so a write that fails or is given up changes nothing.

    It is then copied, since the file must stay the same one for whoever has it open or watches it.
    """
    _make_parents(path)
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe, a device, or an error
        with open(path, "wb") as file:
            _take_input(file)
        return describe(path)
    with _nameless_file(path) as waiting:
        _take_input(waiting)
        _set_metadata(waiting.fileno(), metadata)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # it is too late to give up
        try:
            with open(path, "wb") as file:
                for start in reversed(range(0, waiting.tell(), wire.CHUNK)):  # so that it takes no room twice
                    piece = os.pread(waiting.fileno(), wire.CHUNK, start)
                    waiting.truncate(start)
                    file.seek(start)
                    file.write(piece)
                _set_metadata(file.fileno(), metadata)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    return describe(path)


def _take_input(file: BinaryIO) -> None:
    while piece := os.read(0, wire.CHUNK):
        file.write(piece)
        file.flush()


def _nameless_file(beside: str) -> BinaryIO:
    folder = os.path.dirname(os.path.realpath(beside))
    try:
        return open(os.open(folder, os.O_RDWR | os.O_TMPFILE, 0o600), "w+b")
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise OSError(error.errno, error.strerror, beside) from None
    descriptor = os.open(name := f"{folder}/{WRITING}{os.urandom(8).hex()}", os.O_RDWR | os.O_CREAT, 0o600)
    os.unlink(name)
    return open(descriptor, "w+b")


def _set_metadata(descriptor: int, metadata: dict[str, str]) -> None:
    for name in _metadata_names(descriptor):
        os.removexattr(descriptor, name)
    for name, value in metadata.items():
        os.setxattr(descriptor, _METADATA + name, value.encode())


def _list(path: str, depth: int) -> None:
    with open(1, "wb", closefd=False) as out:
        for info in _entries(path, sorted(os.listdir(path)), depth):
            out.write(json.dumps(info).encode() + b"\n")


def _entries(folder: str, names: list[str], depth: int) -> Iterator[Info]:
    """A folder beneath that may not be read is listed, and its contents are not."""
    for path in (os.path.join(folder, name) for name in names):
        with contextlib.suppress(FileNotFoundError, PermissionError, ProcessLookupError):
            yield (info := describe(path))
            if info["kind"] == "folder" and depth > 1:
                yield from _entries(path, sorted(os.listdir(path)), depth - 1)


def _rename(path: str, target: str) -> Info:
    os.lstat(path)  # before any folder is made
    _make_parents(target)
    try:
        os.rename(path, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _move(path, target)
    return describe(target)


def _move(path: str, target: str) -> None:
    """/tmp and the working folder are different file systems, which a caller should not have to know."""
    import shutil

    if not os.access(os.path.dirname(path), os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), path)
    copy = os.path.join(os.path.dirname(target), f".moving-{os.urandom(8).hex()}")
    try:
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.copytree(path, copy, symlinks=True)
        else:
            shutil.copy2(path, copy, follow_symlinks=False)
        os.rename(copy, target)
    except OSError as error:
        with contextlib.suppress(OSError):
            remove(copy)
        raise OSError(error.errno, error.strerror or str(error), target) from None
    remove(path)


def remove(path: str) -> None:
    if stat.S_ISDIR(os.lstat(path).st_mode):
        import shutil

        shutil.rmtree(path)
    else:
        os.unlink(path)


def _make_folder(path: str) -> Info:
    if os.path.lexists(path) and not os.path.isdir(path):
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
    _make_parents(path)
    os.mkdir(path)
    return describe(path)


def _make_parents(path: str) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except FileExistsError as error:
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), error.filename) from None


def _usage(path: str, readings: dict[str, int | None]) -> Info:
    """``readings`` are of the supervisor's meters."""
    if readings["memory"] is None:  # under Docker it has none of these, but the container sees its own cgroup
        with contextlib.closing(meters.Meters.open(*meters.own_cgroup(), sampled=True)) as gauges:
            readings = {meter: gauges.read(meter) for meter in readings}
    memory, disk = readings["memory"], os.statvfs(path)
    cached = (readings["active_cache"] or 0) + (readings["inactive_cache"] or 0)
    return {
        "cpu_ns": readings["cpu_ns"],
        "memory": memory and max(memory - cached, 0),
        "disk": (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
        "disk_limit": disk.f_blocks * disk.f_frsize,
    }


def _rarely(module: str, function: str) -> Callable[..., object]:
    """One whose module is loaded only when it is needed."""
    name = f"reachbox_guest.interactive.{module}"
    return lambda **arguments: getattr(__import__(name, fromlist=[function]), function)(**arguments)


_OPERATIONS: dict[str, Callable[..., object]] = {
    "read": _read,
    "write": _write,
    "stat": describe,
    "list": _list,
    "rename": _rename,
    "remove": remove,
    "make_folder": _make_folder,
    "usage": _usage,
    "watch": _rarely("watching", "watch"),
    "pack": _rarely("carried", "pack"),
    "unpack": _rarely("carried", "unpack"),
}
