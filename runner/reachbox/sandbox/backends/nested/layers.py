"""Unpacks a layer's bundle in the outer container, as a folder to lay over the environment.

A bundle comes from wheels that a caller chose. So this has no capabilities, and makes only folders and regular files.
"""

import contextlib
import os
import re
import socket
import stat
from collections.abc import Iterable
from typing import IO

from reachbox.sandbox.backends.nested import folders
from reachbox_guest import layout

DONE = b"unpacked"


def serve(requests: socket.socket) -> None:
    """Each packet names a layer, and comes with the stream of its bundle. The outcome goes back on that stream."""
    while (request := socket.recv_fds(requests, 4096, 1))[0]:
        with socket.socket(fileno=request[1][0]) as sock, open(sock.fileno(), "rb", 2**18, closefd=False) as bundle:
            try:
                unpack(bundle, f"{folders.LAYERS}/{request[0].decode()}", layout.ENVIRONMENT)
                outcome = DONE
            except Exception as error:
                outcome = str(error).encode(errors="replace")
            with contextlib.suppress(OSError):
                sock.sendall(outcome)


def unpack(bundle: IO[bytes], folder: str, environment: str) -> None:
    """``folder`` appears whole or not at all."""
    import json  # these are slow to import, and few runners add packages
    import shutil
    import tarfile

    from reachbox_guest.pip import export

    if os.path.exists(folder):
        return
    shutil.rmtree(draft := f"{folder}.draft", ignore_errors=True)
    os.mkdir(draft)
    contents, count = json.loads(bundle.readline(2**20)), 0
    with tarfile.open(fileobj=bundle, mode="r|", bufsize=2**16) as tar:
        for count, member in enumerate(tar, 1):  # noqa: B007
            _, *parts = member.name.split("/")
            if not member.isfile() or not parts or {"", ".", ".."} & {*parts}:
                raise ValueError(f"its bundle holds {member.name[:200]!r}, which is no file of the environment")
            os.makedirs(os.path.dirname(path := os.path.join(draft, *parts)), exist_ok=True)
            with open(path, "wb") as file:
                shutil.copyfileobj(tar.extractfile(member), file)  # type: ignore[arg-type]
            os.chmod(path, 0o755 if member.mode & 0o100 else 0o644)
            os.utime(path, (member.mtime, member.mtime))  # or its bytecode would be stale
    if count != sum(record["files"] for record in contents.values()):
        raise ValueError("its bundle was cut short")
    added = {*map(_project, contents)}
    replaced = [path for name, path in export.records(environment).items() if _project(name) in added]
    _hide((path for record in replaced for path in export.files_of(record, environment)), environment, draft)
    os.rename(draft, folder)


def _project(record: str) -> str:
    return re.sub(r"[_.]+", "_", record.partition("-")[0]).lower()


def _hide(files: Iterable[str], environment: str, layer: str) -> None:
    """A whiteout for each file that the layer does not have again, and for each folder that this leaves empty."""
    gone = {*files}
    parents = {path[: slash.start()] for path in gone for slash in re.finditer("/", path)}
    for parent in sorted((path for path in parents if path.startswith(f"{environment}/")), reverse=True):
        if all(f"{parent}/{name}" in gone for name in os.listdir(parent)):
            gone.add(parent)
    for path in sorted(gone):
        target = layer + path.removeprefix(environment)
        with contextlib.suppress(FileExistsError, NotADirectoryError):  # the layer has it, or its folder is hidden
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.mknod(target, stat.S_IFCHR, os.makedev(0, 0))
