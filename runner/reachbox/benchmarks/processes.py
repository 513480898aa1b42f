"""Other processes: a server, which is started, waited for and stopped, and a command, which is run to its end."""

import contextlib
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

from reachbox.errors import Unavailable

LOOPBACK = "127.0.0.1"
REACHBOX = (sys.executable, "-m", "reachbox")
_SECONDS_TO_START, _SECONDS_TO_STOP = 180, 10

ReadySign = (
    str | tuple[str, int]
)  # what a process prints once it is ready, or the host and port that it then listens on


class Service:
    """A process that can be killed and started again. ``with`` waits until it is ready, and stops it afterwards."""

    def __init__(self, command: Sequence[object], ready: ReadySign, log: Path, **options: Any) -> None:
        self._command, self._ready, self._options = [str(word) for word in command], ready, options
        self.log = log
        self.start()

    @classmethod
    @contextlib.contextmanager
    def running(cls, command: Sequence[object], ready: ReadySign, **options: Any) -> Iterator[Self]:
        """With a temporary log."""
        with tempfile.TemporaryDirectory() as folder, cls(command, ready, Path(folder, "log"), **options) as service:
            yield service

    def __enter__(self) -> Self:
        try:
            self.wait()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )

    def said(self) -> str:
        return self.log.read_text(errors="replace")

    def wait(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_START
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"{self._command[0]} did not start: {self.said()[-2000:]}")
            time.sleep(0.02)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()  # first, so that it can stop its own children
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_STOP)
        self.kill()

    def _is_ready(self) -> bool:
        if isinstance(self._ready, str):
            return self._ready in self.said()
        with socket.socket() as probe:
            return probe.connect_ex(self._ready) == 0


class ForkingService(Service):
    """It is killed with its children, which would otherwise go on serving."""

    def kill(self) -> None:
        if self.process.poll() is None:
            (parent := psutil.Process(self.process.pid)).suspend()
            for child in parent.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        super().kill()

    stop = kill


def output(what: str, command: Sequence[str], **options: Any) -> str:
    """What ``command`` prints, if it succeeds."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise Unavailable(f"{what} failed: {' '.join((done.stdout + done.stderr).split())[-300:]}")
    return str(done.stdout)


@contextlib.contextmanager
def peak_growth(pid: int | None = None) -> Iterator[Callable[[], int]]:
    """Gives a way to ask by how many bytes a process's resident memory grew, at most, within the block."""
    process, ended = psutil.Process(pid), threading.Event()
    before = peak = process.memory_info().rss

    def sample() -> None:
        nonlocal peak
        while not ended.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    (sampling := threading.Thread(target=sample)).start()
    try:
        yield lambda: int(peak - before)
    finally:
        ended.set()
        sampling.join()


def free_port(host: str = LOOPBACK) -> int:
    with socket.create_server((host, 0)) as probe:
        return int(probe.getsockname()[1])
