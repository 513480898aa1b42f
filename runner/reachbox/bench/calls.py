"""What the doors cost: a governed read beside a bare pass-through, and ``run_python`` beside ``Runner.run``.

Every server is a process of its own. The clients are as lean as can be, so that the servers are what is measured.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from reachbox.bench import contenders, timing, workloads
from reachbox.bench.figures import Figure
from reachbox.errors import Unavailable

_ORDER = {"id": "A1", "state": "paid", "created": 1_767_225_600, "total": 1999, "region": "north", "note": ""}
_READ = {"name": "query_order", "args": {"order_id": "A1"}}
_TOOLS = """\
domain: orders
connections:
  shop: {type: http, base_url: "URL", access: read, concurrency: 64}
tools:
  - name: query_order
    summary: Use when you have an order's id.
    effect: read
    scopes: [orders:read]
    timeout_s: 5
    params_schema:
      type: object
      properties: {order_id: {type: string}, customer_id: {type: string}}
      required: [order_id]
      additionalProperties: false
    bind: {customer_id: subject}
    connection: shop
    request: {method: GET, path: "/orders/{order_id}"}
    result: {fields: [id, state, created, total], times: {created: s}, money: {total: {currency: CNY, minor: 2}}}
"""
_PROTOCOL = "2026-07-28"
_META = {"io.modelcontextprotocol/protocolVersion": _PROTOCOL, "io.modelcontextprotocol/clientCapabilities": {}}
_MCP_HEADERS = {
    "accept": "application/json, text/event-stream",
    "mcp-protocol-version": _PROTOCOL,
    "mcp-method": "tools/call",
    "mcp-name": "run_python",
}


def measure(quick: bool = False) -> list[Figure]:
    with contextlib.ExitStack() as stack:
        upstream = stack.enter_context(_baseline_server("upstream"))
        home = _Home.made(Path(stack.enter_context(tempfile.TemporaryDirectory())), upstream)
        ours = stack.enter_context(home.serving())
        bare = _Peer(stack.enter_context(_baseline_server(f"http://127.0.0.1:{upstream}")), "")
        runs = _runs(home, ours, quick)  # first, since it waits until the server has prepared its sandbox
        return [_reads(ours, bare, quick), *runs]


def _reads(ours: "_Peer", bare: "_Peer", quick: bool) -> Figure:
    def rate(peer: _Peer, seconds: float) -> float:
        def read() -> None:
            if (reply := peer.send("POST", "/v1/call", _READ))["data"]["id"] != "A1":
                raise AssertionError(f"the read gave {reply}")

        return timing.sustained(read, seconds, callers=8)

    rounds, seconds = (1, 0.3) if quick else (5, 2)
    _, *rates = [(rate(ours, seconds), rate(bare, seconds)) for _ in range(rounds + 1)]
    governed, plain = map(median, zip(*rates, strict=True))
    return Figure.against("a governed read over REST", governed, "calls/s", plain, "FastAPI and httpx", 0.7)


def _runs(home: "_Home", ours: "_Peer", quick: bool) -> list[Figure]:
    job = workloads.standard()["groupby"]
    for name, data in job.files.items():
        ours.send("PUT", f"/v1/workspace/{name}", data)
    rest = {"name": "run_python", "args": {"code": job.code}}
    params = {"name": "run_python", "arguments": {"code": job.code}, "_meta": _META}
    mcp = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    def check(reply: dict[str, Any]) -> None:
        reply = reply["result"]["structuredContent"] if "result" in reply else reply
        if reply["error"]:
            raise Unavailable(f"run_python failed: {reply['error']['message']}")
        job.check(reply["data"]["stdout"])

    times: dict[str, list[float]] = defaultdict(list)
    with contenders.reachbox("native", job) as direct, home.on_stdio() as ask:
        doors: dict[str, Callable[[], None]] = {
            "REST": lambda: check(ours.send("POST", "/v1/call", rest)),
            "MCP on stdio": lambda: check(ask(mcp)),
            "MCP on HTTP": lambda: check(ours.send("POST", "/mcp", mcp, _MCP_HEADERS)),
        }
        for call in (direct, *doors.values()):
            timing.paced(call, 1 if quick else 15)
        for _ in range(1 if quick else 5):  # interleaved, so that a machine that slows down slows all alike
            for door, call in {"": direct, **doors}.items():
                times[door] += timing.paced(call, 2 if quick else 15)
    base = median(times[""])
    return [
        Figure(f"groupby: run_python over {door}", ms, "ms", base, "Runner.run", "adds under 25%", ms < base * 1.25)
        for door, ms in ((door, median(times[door])) for door in doors)
    ]


class _Peer(threading.local):
    """One kept-alive connection for each thread. Even ``http.client`` would add half a millisecond to a call."""

    def __init__(self, port: int, key: str) -> None:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._wire = connection.makefile("rwb")
        self._headers = {"host": "localhost", "authorization": f"Bearer {key}", "content-type": "application/json"}

    def send(self, method: str, path: str, body: Any, headers: dict[str, str] | None = None) -> Any:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {**self._headers, **(headers or {}), "content-length": len(data)}
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._wire.write(f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + data)
        self._wire.flush()
        answer = dict(line.partition(b": ")[::2] for line in iter(lambda: self._wire.readline().strip(), b""))
        return json.loads(self._wire.read(int(answer[b"content-length"])))


@dataclass(frozen=True)
class _Home:
    """Settings and state apart from the user's."""

    env: dict[str, str]

    @classmethod
    def made(cls, folder: Path, upstream: int) -> "_Home":
        (folder / "orders.yaml").write_text(_TOOLS.replace("URL", f"http://127.0.0.1:{upstream}"))
        (folder / "reachbox.yaml").write_text("tools: [orders.yaml]\nsandbox: {backend: native}\n")
        env = {key: value for key, value in os.environ.items() if key == "REACHBOX_CACHE" or "REACHBOX_" not in key}
        return cls(env | {"REACHBOX_CONFIG_DIR": str(folder), "REACHBOX_STATE": str(folder / "state")})

    @contextlib.contextmanager
    def serving(self) -> Iterator[_Peer]:
        scopes = "orders:read,sandbox:run,sandbox:files"
        with _python("reachbox", "keys", "create", "local", "--scope", scopes, env=self.env) as keys:
            key = keys.communicate()[0].strip()
        with _python("reachbox", "serve", "--port", "0", env=self.env, stderr=subprocess.STDOUT) as server:
            if "serving on" not in (line := _line(server)):
                raise Unavailable(f"the server did not start: {line}")
            yield _Peer(int(line.rpartition(":")[2]), key)

    @contextlib.contextmanager
    def on_stdio(self) -> Iterator[Callable[[Any], Any]]:
        with _python("reachbox", "mcp", env=self.env, stdin=subprocess.PIPE, bufsize=1) as server:

            def ask(message: Any) -> Any:
                print(json.dumps(message), file=server.stdin)
                return json.loads(_line(server))

            yield ask


@contextlib.contextmanager
def _python(module: str, *words: str, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(
        [sys.executable, "-m", module, *words], stdout=subprocess.PIPE, text=True, **options
    ) as child:
        try:
            yield child
        finally:
            child.terminate()


def _line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout
    return str(process.stdout.readline()).strip()


@contextlib.contextmanager
def _baseline_server(role: str) -> Iterator[int]:
    with _python(__name__, role) as server:
        yield int(_line(server))


async def _upstream(scope: Any, receive: Any, send: Any) -> None:
    """It costs next to nothing, or it would hide the difference."""
    body = json.dumps(_ORDER).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _pass_through(upstream: str) -> FastAPI:
    app, client = FastAPI(), httpx.AsyncClient(base_url=upstream, trust_env=False)

    class Call(BaseModel):
        name: str
        args: dict[str, Any]

    @app.post("/v1/call")
    async def call(body: Call) -> dict[str, Any]:
        return {"data": (await client.get(f"/orders/{body.args['order_id']}")).json()}

    return app


if __name__ == "__main__":
    listening = socket.create_server(("127.0.0.1", 0))
    print(listening.getsockname()[1], flush=True)
    served = _upstream if sys.argv[1] == "upstream" else _pass_through(sys.argv[1])
    config = uvicorn.Config(served, lifespan="off", log_level="warning", access_log=False, timeout_keep_alive=600)
    uvicorn.Server(config).run([listening])
