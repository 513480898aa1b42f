"""The script's end of a snapshot: it writes its state to the host, or loads one before any of its code runs."""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import os
from _json import encode_basestring_ascii
from collections.abc import Callable
from typing import Any

from reachbox_guest import displays, notebook, snapshot, workers
from reachbox_guest.snapshot import Report

_LONGEST_REASON = 500
_BUFFER = 2**22
_WORKERS = (b"multiprocessing.", b"joblib.", b"kaleido")


def save(main: notebook.MainModule, descriptor: int, cells: int) -> int:
    """Returns an exit code. ``descriptor`` is a connection to the host, which hangs up when it has stored all."""
    host, size = _socket.socket(fileno=descriptor), 0

    def write(data: bytes | memoryview) -> None:
        nonlocal size
        host.sendall(data, _socket.MSG_NOSIGNAL)
        size += len(data)

    def step() -> Report:
        report = snapshot.save(main.module, write, notes={"cells": cells, "features": main.features})
        host.shutdown(_socket.SHUT_WR)
        host.recv(1)
        return report

    try:
        host.setblocking(True)
        host.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, _BUFFER)
        if (report := _attempt(step)) is None:
            return 1
        _tell({"skipped": report["skipped"] | _other_programs(), "modules": report["modules"], "size": size})
        return 0
    finally:
        host.close()


def load(main: notebook.MainModule, descriptor: int) -> int:
    """Returns the number of cells that had run. If the state cannot be loaded, the process ends."""
    workers.prefer_fork()  # a worker that ran the script again would lack the snapshot
    if (report := _attempt(lambda: snapshot.load(main.module, descriptor))) is None:
        os._exit(1)
    os.close(descriptor)
    main.features = report["notes"]["features"]
    if report.get("get_ipython"):
        main.offer_notebook_names()
    _tell({"skipped": report["skipped"]})
    return int(report["notes"]["cells"])


def _other_programs() -> dict[str, str]:
    """Those that the session has left running, but for the workers that libraries start again."""
    found, own = {}, {_command("1"), _command("self"), b""}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        if (command := _command(pid)) not in own and not any(word in command for word in _WORKERS):
            program = os.path.basename(command.partition(b"\0")[0]).decode(errors="replace")
            found[f"process {pid} ({program})"] = "it is a running program"
    return found


def _command(pid: str) -> bytes:
    try:
        with open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _attempt(step: Callable[[], Report]) -> Report | None:
    """Tells the host why, if it fails."""
    pid, handler = os.getpid(), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        try:
            return step()
        finally:
            if os.getpid() != pid:  # a child that a pickled object forked
                os._exit(0)
            signal.signal(signal.SIGINT, handler)
    except BaseException as error:
        signal.signal(signal.SIGINT, handler)
        reason = str(error) if isinstance(error, snapshot.Refused) else f"{type(error).__name__}: {error}"
        _tell({"failure": reason[:_LONGEST_REASON], "notes": " ".join(map(str, getattr(error, "__notes__", ())))})
        return None


def _tell(report: dict[str, Any]) -> None:
    displays.report_snapshot(_json(report).encode())


def _json(value: object) -> str:
    """The ``json`` module may be slow to import, or be one of the script's files."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_json(str(name))}:{_json(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json, value)) + "]"
    return encode_basestring_ascii(value.encode(errors="replace").decode()) if isinstance(value, str) else str(value)
