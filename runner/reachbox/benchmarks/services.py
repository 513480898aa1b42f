"""A Redis and a PostgreSQL of one's own, on loopback, and Reachbox's own processes beside them."""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from reachbox.benchmarks.processes import REACHBOX, ForkingService, Service, free_port
from reachbox.errors import Unavailable


class Backbone:
    """``variables`` make a node part of the cluster."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        password, redis_port, postgres_port = secrets.token_hex(16), free_port(), free_port()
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
        self.postgresql = ForkingService(command, "ready to accept", folder / "postgres.log", user=user, cwd=folder)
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
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        words, ready = (["--port", port], "serving on") if role == "serve" else ([], "reachbox: working")
        pinned = [] if core is None else [_program("taskset"), "-c", core]
        command = [*pinned, *REACHBOX, role, *words]
        super().__init__(command, ready, folder / f"{role}-{port}.log", env={**os.environ, **variables})


def _program(name: str) -> Path:
    if found := shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None):
        return Path(found).resolve() if name == "postgres" else Path(found)
    raise Unavailable(f"{name} is not installed")
