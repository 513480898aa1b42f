"""Runs one command, or reads or writes files, as the container's user and by the container's own paths."""

import contextlib
import errno
import mmap
import os
import select
import signal
import stat
import subprocess
import time
from collections.abc import Iterable
from typing import Any

from reachbox.integrations.guest.messages import exchange, parts, unpack

WORK = "/work"
_SECONDS_TO_FOLLOW = 0.2  # for what still holds a command's output open when it ends, as `tee` may
_SECONDS_TO_LOOK = 0.05
_CHUNK = 2**16
Outcome = tuple[dict[str, Any], list[Any]]


def main(address: str) -> None:
    """Its standard input is a message with the steps, and then the bytes that each step is given."""
    actions: dict[str, Any] = {"run": _run, "read": _read, "write": _write}
    reports: list[dict[str, Any]] = []
    pieces: list[Any] = []
    with open(0, "rb", closefd=False) as stdin:
        for action, size, options in unpack(stdin)[0]:
            given = (stdin.read(min(_CHUNK, size - at)) for at in range(0, size, _CHUNK))
            try:
                report, made = actions[action](given, **options)
            except OSError as error:
                report, made = {"errno": error.errno, "name": error.filename}, []
            except ValueError:  # a NUL in a name or an argument
                report, made = {"errno": errno.EINVAL}, []
            for _ in given:
                pass
            reports.append(report)
            pieces += made or [b""]
    exchange(address, parts(reports, pieces))


def _read(_: object, path: str, limit: int) -> Outcome:
    with _regular(path, os.O_RDONLY, "rb") as file:
        if (size := os.fstat(file.fileno()).st_size) > limit:
            raise OSError(errno.EFBIG, "")
        if size > _CHUNK:  # a copy might not fit in memory
            return {}, [mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)]
        data = bytearray()
        while len(data) <= limit and (chunk := file.read(_CHUNK)):  # those of /proc have no size
            data += chunk
    if len(data) > limit:
        raise OSError(errno.EFBIG, "")
    return {}, [data]


def _write(given: Iterable[bytes], path: str, size: int) -> Outcome:
    with contextlib.suppress(FileExistsError):  # a file is in the way, which opening will say
        os.makedirs(os.path.dirname(path := os.path.join(WORK, path)), exist_ok=True)
    is_new = not os.path.lexists(path)
    with _regular(path, os.O_WRONLY | os.O_CREAT, "wb") as file:
        try:
            os.posix_fallocate(file.fileno(), 0, size)  # so that a full folder leaves the old file whole
        except OSError as error:
            if error.errno == errno.ENOSPC:
                if is_new:
                    os.unlink(path)
                raise
        file.writelines(given)
        file.truncate()
    return {}, []


def _regular(path: str, flags: int, mode: str) -> Any:
    """A pipe or a device could keep it waiting."""
    descriptor = os.open(os.path.join(WORK, path), flags | os.O_NONBLOCK, 0o666)
    if not stat.S_ISREG(kind := os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EISDIR if stat.S_ISDIR(kind) else errno.EINVAL, "")
    return open(descriptor, mode)


class _KeptOutput:
    """The start and the end of a stream."""

    def __init__(self, limit: int) -> None:
        self._data, self._limit, self.dropped = bytearray(), limit, 0

    def add(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > 2 * self._limit:
            self._cut()

    def halves(self) -> list[bytes]:
        self._cut()
        return [bytes(self._data[: self._limit // 2]), bytes(self._data[self._limit // 2 :])]

    def _cut(self) -> None:
        excess = max(0, len(self._data) - self._limit)
        del self._data[self._limit // 2 : self._limit // 2 + excess]
        self.dropped += excess


def _run(stdin: Iterable[bytes], words: list[str], cwd: str, env: dict[str, str], merge: bool, limit: int) -> Outcome:
    stopped: list[int] = []  # its time is up, or it was cancelled; the session puts its own handler back
    signal.signal(signal.SIGINT, lambda number, _: stopped.append(number))
    with open(os.memfd_create("stdin"), "w+b") as source:
        source.writelines(stdin)
        source.seek(0)
        process = subprocess.Popen(
            words,
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merge else subprocess.PIPE,
            cwd=os.path.join(WORK, cwd),
            env=os.environ | env,
            start_new_session=True,
        )
    kept = _KeptOutput(limit), _KeptOutput(limit)
    pipes = {pipe: each for pipe, each in zip((process.stdout, process.stderr), kept, strict=True) if pipe}
    while process.poll() is None:
        if stopped:
            _kill_session(process.pid)
        if pipes:
            _gather(pipes, _SECONDS_TO_LOOK)
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_LOOK)
    until = time.monotonic() + _SECONDS_TO_FOLLOW
    while pipes and _gather(pipes, max(0, until - time.monotonic())) and time.monotonic() < until:
        pass
    for pipe in pipes:  # a server in the background must be able to go on writing its log
        with pipe, contextlib.suppress(OSError):
            subprocess.Popen(["/bin/cat"], stdin=pipe, stdout=subprocess.DEVNULL, start_new_session=True)
    code, pieces = process.returncode, [half for each in kept for half in each.halves()]
    return {"exit_code": code if code >= 0 else 128 - code, "dropped": [each.dropped for each in kept]}, pieces


def _gather(pipes: dict[Any, _KeptOutput], seconds: float) -> bool:
    """Whether any had something to say."""
    ready = select.select(pipes, [], [], seconds)[0]
    for pipe in ready:
        if data := os.read(pipe.fileno(), 2**20):
            pipes[pipe].add(data)
        else:
            pipe.close()
            del pipes[pipe]
    return bool(ready)


def _kill_session(leader: int) -> None:
    """Its process group at once, and then those that made groups of their own, as `timeout` does."""
    with contextlib.suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if os.getsid(pid) == leader:
                os.killpg(os.getpgid(pid), signal.SIGKILL)
