"""A Redis and a PostgreSQL of one's own, on loopback, and Reachbox's own processes beside them."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from reachbox.errors import Unavailable


class Service:
    """A process that can be killed and started again. ``ready`` is what it prints once it is."""

    def __init__(self, command: Sequence[object], ready: str, log: Path, **options: Any) -> None:
        self._command, self._ready, self._options = [str(word) for word in command], ready, options
        self.log = log
        self.start()

    def start(self) -> None:
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )

    def wait(self) -> None:
        deadline = time.monotonic() + 120
        while self._ready not in (said := self.log.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"{self._command[0]} did not start: {said[-2000:]}")
            time.sleep(0.02)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        self.kill()


class PostgreSQL(Service):
    def kill(self) -> None:
        """With its children, which would otherwise go on serving, and keep the next one from starting."""
        if self.process.poll() is None:
            (parent := psutil.Process(self.process.pid)).suspend()
            for child in parent.children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
        super().kill()

    stop = kill


class Backbone:
    """``variables`` make a node part of the cluster."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        password, redis_port, postgres_port = secrets.token_hex(16), _free_port(), _free_port()
        postgres, user = _program("postgres"), "postgres" if os.geteuid() == 0 else None
        (folder / "password").write_text(password)
        (folder / "redis.conf").write_text(f'bind 127.0.0.1\nport {redis_port}\nsave ""\nrequirepass {password}\n')
        self.redis = Service([_program("redis-server"), folder / "redis.conf"], "Ready to accept", folder / "redis.log")
        stack.callback(self.redis.stop)
        if user:
            shutil.chown(folder, user)
        initdb = [str(postgres.with_name("initdb")), "-D", "data", "-U", "reachbox", "-E", "UTF8", "-N"]
        initdb += ["-A", "scram-sha-256", "--pwfile", "password"]
        subprocess.run(initdb, user=user, cwd=folder, capture_output=True, check=True)
        command = [postgres, "-D", "data", "-h", "127.0.0.1", "-p", postgres_port, "-k", "", "-N", 200]
        command += ["-c", "lc_messages=C", "-c", "recovery_init_sync_method=syncfs"]
        self.postgresql = PostgreSQL(command, "ready to accept", folder / "postgres.log", user=user, cwd=folder)
        stack.callback(self.postgresql.stop)
        self.redis.wait()
        self.postgresql.wait()
        self.variables = {
            "REACHBOX_BROKER_URL": f"redis://:{password}@127.0.0.1:{redis_port}/0",
            "REACHBOX_DATABASE_URL": f"postgresql://reachbox:{password}@127.0.0.1:{postgres_port}/postgres",
        }


@contextlib.contextmanager
def backbone() -> Iterator[Backbone]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        yield Backbone(Path(folder), stack)


class ClusterNode(Service):
    """``reachbox serve`` or ``reachbox worker``, on the given core if there is one."""

    def __init__(self, role: str, folder: Path, variables: Mapping[str, str], core: int | None = None) -> None:
        port = _free_port()
        self.url = f"http://127.0.0.1:{port}"
        words, ready = (["--port", port], "serving on") if role == "serve" else ([], "reachbox: working")
        pinned = [] if core is None else [_program("taskset"), "-c", core]
        command = [*pinned, sys.executable, "-m", "reachbox", role, *words]
        super().__init__(command, ready, folder / f"{role}-{port}.log", env={**os.environ, **variables})


def _program(name: str) -> Path:
    if found := shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None):
        return Path(found).resolve() if name == "postgres" else Path(found)
    raise Unavailable(f"{name} is not installed")


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
