"""Makes and changes lower layers as the runner says. Paths are of files and folders only, and none holds a link."""

import contextlib
import io
import json
import os
import shutil
import socket
import threading
from collections.abc import Callable
from typing import IO

from reachbox_guest import wire

_FOLDER_MODE = 0o700


def serve(stream: socket.socket) -> None:
    """A batch is a frame of bytes and a frame of steps. Its answer is empty, or says what failed."""
    frames, data = wire.Frames(limit=2**32), b""
    with contextlib.suppress(ConnectionError):
        while received := stream.recv(wire.CHUNK):
            frames.feed(received)
            while frame := frames.next():
                if frame[0] == wire.DATA:
                    data = frame[1]
                else:
                    stream.sendall(wire.frame(wire.DONE, _take(json.loads(frame[1]), io.BytesIO(data))))
                    data = b""


def _take(steps: list[list[str]], data: io.BytesIO) -> bytes:
    def write(path: str, start: int, end: int) -> None:
        with _opened(path, start) as file:
            file.write(data.read(end - start))

    actions: dict[str, Callable[..., object]] = {
        "folder": lambda path: os.mkdir(path, _FOLDER_MODE),
        "write": write,
        "copy": _copy,
        "move": os.rename,
        "remove": _remove,
        "stamp": _stamp,
        "drop": lambda path: threading.Thread(target=shutil.rmtree, args=(path, True), daemon=True).start(),
    }
    try:
        for action, *arguments in steps:
            actions[action](*arguments)
    except OSError as error:
        return f"cannot write a workspace's lower layer: {error.strerror}".encode()
    return b""


def _opened(path: str, start: int) -> IO[bytes]:
    """A file is never changed once it is whole, and its pieces come in order."""
    file = open(path, "r+b" if start else "xb")  # noqa: SIM115
    file.seek(start)
    return file


def _copy(path: str, start: int, end: int, source: str) -> None:
    with open(source, "rb", buffering=0) as old, _opened(path, start) as new:
        while start < end:
            if not (count := os.sendfile(new.fileno(), old.fileno(), start, end - start)):
                raise OSError(0, "the file that it was to copy is too short")
            start += count


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except IsADirectoryError:
        os.rmdir(path)
    except FileNotFoundError:
        pass  # it was moved, or its contents could not be had


def _stamp(path: str, mode: int, mtime_ns: int) -> None:
    os.chmod(path, mode)
    os.utime(path, ns=(mtime_ns, mtime_ns))
