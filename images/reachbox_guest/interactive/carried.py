"""Puts what a session's snapshot would leave out into files that it takes, and gets it back in the new container."""

import _signal as signal  # type: ignore[import-not-found]
import contextlib
import json
import os
import stat
from collections.abc import Iterator
from typing import Any

from reachbox_guest import displays, layout
from reachbox_guest.interactive import protocol
from reachbox_guest.jupyter import loading

_ARCHIVE, _METADATA = "files.tar", "metadata.json"


def pack(path: str) -> dict[str, str]:
    """Into that new folder: the links of /work, the other writable folders, and files' metadata."""
    entries = [entry for top in (layout.WORK, *protocol.PACKED) for entry in _walk(top)]
    wanted = [entry.path for entry in entries if entry.is_symlink() or not entry.path.startswith(f"{layout.WORK}/")]
    metadata = {entry.path: found for entry in entries if not entry.is_symlink() and (found := _metadata(entry.path))}
    os.makedirs(path, exist_ok=True)
    try:
        if metadata:
            with open(f"{path}/{_METADATA}", "w") as file:
                json.dump(metadata, file)
        return _archive(f"{path}/{_ARCHIVE}", wanted) if wanted else {}
    except OSError:
        for name in os.listdir(path):
            os.unlink(f"{path}/{name}")
        raise


def unpack(path: str) -> dict[str, str]:
    if os.path.exists(archive := f"{path}/{_ARCHIVE}"):
        import tarfile

        with tarfile.open(archive) as opened:
            opened.extraction_filter = lambda member, _: member  # it can write only where the code that made it could
            opened.extractall("/")
    if os.path.exists(metadata := f"{path}/{_METADATA}"):
        with open(metadata) as file:
            for owner, items in json.load(file).items():
                for name, value in items.items() if os.path.exists(owner) else ():
                    os.setxattr(owner, name, bytes.fromhex(value))
    return {}


def save_context(cells: Any, path: str) -> None:
    """In the context's process. It answers with a result that names what is left out, or with an error."""
    try:
        with _interruptible(), open(path, "wb") as file:
            notes = {"cells": cells.count, "features": cells.main.features}
            report = _snapshot().save(cells.main.module, file.write, notes=notes)
        displays.receiver.show(report["skipped"])
    except (Exception, KeyboardInterrupt) as error:
        if os.path.exists(path):
            os.unlink(path)
        displays.receiver.send_error(type(error).__name__, f"saving raised {type(error).__name__}: {error}", "")


def load_context(cells: Any, path: str) -> None:
    if not os.path.exists(path):  # it could not be saved, which the snapshot says
        return
    with _interruptible(), open(path, "rb") as file:
        report = _snapshot().load(cells.main.module, file.fileno())
    cells.count, cells.main.features = report["notes"]["cells"], report["notes"]["features"]
    if report.get("get_ipython"):
        cells.main.offer_notebook_names()


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _snapshot() -> Any:
    return loading.load("reachbox_guest.snapshot")


def _walk(folder: str) -> Iterator[os.DirEntry[str]]:
    """What is mounted there from the host is left alone."""
    try:
        entries, device = [*os.scandir(folder)], os.stat(folder).st_dev
    except FileNotFoundError:
        return
    for entry in entries:
        try:
            if entry.stat(follow_symlinks=False).st_dev != device:
                continue
        except FileNotFoundError:
            continue
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path)


def _metadata(path: str) -> dict[str, str]:
    try:
        return {name: os.getxattr(path, name).hex() for name in os.listxattr(path) if name.startswith("user.")}
    except OSError:
        return {}


def _archive(path: str, wanted: list[str]) -> dict[str, str]:
    """Returns what it leaves out."""
    import tarfile

    left_out = {}
    with tarfile.open(path, "w") as archive:
        for name in wanted:
            try:
                if stat.S_ISSOCK(os.lstat(name).st_mode):
                    left_out[name] = "it is a socket"
                else:
                    archive.add(name, recursive=False)
            except FileNotFoundError:
                continue
            except PermissionError:
                left_out[name] = "it may not be read"
    return {ascii(name)[1:-1]: why for name, why in [*left_out.items()][:500]}
