"""Starts Reachbox and its upstreams for a benchmark, each as a process of its own, on loopback."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

from reachbox.benchmarks import egress_baseline
from reachbox.benchmarks.processes import LOOPBACK, REACHBOX, ForkingService, Service, free_port, output

SUBJECT = "local"
SCOPES = ("orders:read", "orders:write", "sandbox:run", "sandbox:files", "web:fetch")
_KEPT = ("REACHBOX_CACHE", "REACHBOX_BASE_IMAGE")
_READ = {
    "name": "query_order",
    "summary": "Use when you have an order's id.",
    "effect": "read",
    "scopes": ["orders:read"],
    "timeout_s": 5,
    "params_schema": {
        "type": "object",
        "properties": {"order_id": {"type": "string"}, "customer_id": {"type": "string"}},
        "required": ["order_id"],
        "additionalProperties": False,
    },
    "bind": {"customer_id": "subject"},
    "connection": "read",
    "request": {"method": "GET", "path": "/orders/{order_id}"},
    "result": {
        "fields": ["id", "state", "created", "total"],
        "times": {"created": "s"},
        "money": {"total": {"currency": "CNY", "minor": 2}},
    },
}
_WRITE = _READ | {
    "name": "hold_order",
    "summary": "Use to keep an order from being shipped.",
    "effect": "write",
    "reversible": True,
    "scopes": ["orders:write"],
    "idempotency": {"mode": "key"},
    "connection": "write",
    "request": {"method": "POST", "path": "/holds/{order_id}"},
}


@dataclass(frozen=True)
class ServerProcess:
    port: int
    key: str = ""
    pid: int | None = None


@dataclass(frozen=True)
class Home:
    """Settings and state apart from the user's."""

    folder: Path
    env: dict[str, str]

    @contextlib.contextmanager
    def serving(self, *options: str) -> Iterator[ServerProcess]:
        key = self.command("keys", "create", SUBJECT, "--scope", ",".join(SCOPES)).strip()
        words = [*REACHBOX, "serve", "--port", (port := free_port()), *options]
        with Service.running(words, "serving on", env=self.env) as server:
            try:
                yield ServerProcess(port, key, server.process.pid)
            finally:
                sys.stderr.write(server.said().partition("\n")[2])

    @contextlib.contextmanager
    def on_stdio(self) -> Iterator[Callable[[Any], Any]]:
        """``reachbox mcp``, which ends when its standard input is closed."""
        with Popen([*REACHBOX, "mcp"], env=self.env, stdin=PIPE, stdout=PIPE, text=True, bufsize=1) as server:

            def ask(message: Any) -> Any:
                assert server.stdout
                print(json.dumps(message), file=server.stdin)
                return json.loads(server.stdout.readline())

            yield ask

    def command(self, *words: str, stdin: str = "", cwd: str | None = None) -> str:
        """What ``reachbox WORDS`` prints."""
        return output(f"reachbox {words[0]}", [*REACHBOX, *words], env=self.env, cwd=cwd, input=stdin)

    @contextlib.contextmanager
    def website(self) -> Iterator[str]:
        """The URL of an HTTPS server on this home's allowlist. Below it, ``/N`` gives N bytes."""
        host = egress_baseline.HOST
        ca, certificate = egress_baseline.write_certificates(self.folder, [host])
        with egress_baseline.upstream(certificate) as port:
            rule = {"host": host, "ports": [port], "addresses": [host], "ca_file": str(ca)}
            (self.folder / "allowlist.yaml").write_text(json.dumps({"rules": [rule]}))
            yield f"https://{host}:{port}"


@contextlib.contextmanager
def home(shop: int, tools: int = 2, **sandbox: Any) -> Iterator[Home]:
    """Its catalogue has a read and a write on the port ``shop``, and more reads to make up ``tools``."""
    connection = {"type": "http", "base_url": f"http://127.0.0.1:{shop}", "concurrency": 64}
    others = [_READ | {"name": f"query_shelf_{n}", "summary": f"Use to count shelf {n}."} for n in range(tools - 2)]
    orders = {
        "domain": "orders",
        "connections": {access: connection | {"access": access} for access in ("read", "write")},
        "tools": [_READ, _WRITE, *others],
    }
    settings = {"tools": ["orders.yaml"], "sandbox": {"backend": "native"} | sandbox, "search": {"model": "none"}}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "orders.yaml").write_text(json.dumps(orders, indent=1))
        (folder / "reachbox.yaml").write_text(json.dumps(settings))
        env = {key: value for key, value in os.environ.items() if key in _KEPT or "REACHBOX_" not in key}
        yield Home(folder, env | {"REACHBOX_CONFIG_DIR": name, "REACHBOX_STATE": str(folder / "state")})


def download(website: str, size: int) -> str:
    """A script that fetches ``size`` bytes from a home's website, and prints how many came."""
    return f"from urllib.request import urlopen\nprint(len(urlopen('{website}/{size}').read()))"


def shop() -> contextlib.AbstractContextManager[int]:
    return uvicorn(sys.executable, "reachbox.benchmarks.baselines:shop", "--lifespan=off")


def pass_through(shop: int) -> contextlib.AbstractContextManager[int]:
    env = os.environ | {"SHOP": f"http://127.0.0.1:{shop}"}
    return uvicorn(sys.executable, "reachbox.benchmarks.baselines:pass_through", "--factory", env=env)


@contextlib.contextmanager
def uvicorn(python: str, *app: str, **options: Any) -> Iterator[int]:
    """The port of an ASGI application."""
    words = [python, "-m", "uvicorn", *app, "--log-level=warning", "--no-access-log", "--timeout-keep-alive=600"]
    words += [f"--host={LOOPBACK}", f"--port={(port := free_port())}"]
    with ForkingService.running(words, (LOOPBACK, port), **options):  # ContextForge forks workers
        yield port
