"""Governed HTTP calls over MCP, beside FastMCP and ContextForge: one process each, and the same upstream."""

import contextlib
import json
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

import httpx

from reachbox.benchmarks import egress_baseline, orders, processes, servers, timing
from reachbox.benchmarks.figures import Figure, left_out_on
from reachbox.benchmarks.interfaces import Mcp, expect
from reachbox.benchmarks.servers import ServerProcess
from reachbox.errors import Unavailable

# A tool written by hand, which spares FastMCP the work of its OpenAPI provider.
_FASTMCP = """
import os, httpx2
from fastmcp import FastMCP
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier

keys = {os.environ["KEY"]: {"client_id": "local", "scopes": ["orders:read"]}}
gateway = FastMCP("shop", auth=StaticTokenVerifier(keys, required_scopes=["orders:read"]))
shop = httpx2.AsyncClient(base_url=os.environ["SHOP"], trust_env=False)

@gateway.tool(output_schema=None)
async def query_order(order_id: str) -> str:
    return (await shop.get(f"/orders/{order_id}")).raise_for_status().text

app = gateway.http_app(stateless_http=True, json_response=True)
"""
_CONTEXTFORGE_OFF = (
    *("MCPGATEWAY_UI", "MCPGATEWAY_ADMIN_API", "MCPGATEWAY_A2A", "MCPGATEWAY_CATALOG", "LLMCHAT", "PLUGINS"),
    *("RATE_LIMITING", "COMPRESSION", "CORS", "SECURITY_HEADERS", "CORRELATION_ID", "OBSERVABILITY", "AUDIT_TRAIL"),
    *("STRUCTURED_LOGGING", "PERFORMANCE_TRACKING", "TOKEN_USAGE_LOGGING", "DB_METRICS_RECORDING"),
    *("METRICS_AGGREGATION", "METRICS_ROLLUP", "METRICS_CLEANUP"),
)
_ADMIN = "admin@example.com"


@dataclass(frozen=True)
class _Gateway:
    name: str
    governs: str
    open: Callable[[int], AbstractContextManager[ServerProcess]]
    path: str = "/mcp"
    tool: str = "query_order"

    def read(self, interface: Mcp) -> None:
        order = orders.new_id()
        result = interface.result(self.tool, {"order_id": order}, self.path)
        if result.get("isError"):
            raise AssertionError(f"{self.name} gave {result!r:.300}")
        answer = json.loads(result["content"][0]["text"])
        expect(answer.get("data", answer)["id"], order)


def measure(quick: bool = False) -> list[Figure]:
    rounds, seconds = (1, 0.3) if quick else (5, 3)
    with contextlib.ExitStack() as stack:
        shop = stack.enter_context(servers.shop())
        running = {_OURS: stack.enter_context(_OURS.open(shop))}
        for peer in _PEERS:
            with left_out_on(Unavailable, peer.name):
                running[peer] = stack.enter_context(peer.open(shop))
        rates = (partial(orders.rate, partial(Mcp, server), each.read, seconds) for each, server in running.items())
        samples = timing.in_turn(rounds, *rates, warm_up=1)
    figures = {gateway.name: _figure(gateway, own) for gateway, own in zip(running, samples, strict=True)}
    ours = figures.pop(_OURS.name)
    if figures:
        rival = max(figures, key=lambda name: figures[name].value)
        ours = replace(Figure.against(ours.name, ours.value, ours.unit, figures[rival].value, rival, 2), note=ours.note)
    return [ours, *figures.values()]


def _figure(gateway: _Gateway, samples: tuple[tuple[float, float], ...]) -> Figure:
    rate, load = map(median, zip(*samples, strict=True))
    note = f"{gateway.governs}. The callers took {load:.0%} of a core"
    return Figure(f"an HTTP read over MCP: {gateway.name}", rate, "calls/s", note=note)


@contextlib.contextmanager
def _reachbox(shop: int) -> Iterator[ServerProcess]:
    with servers.home(shop) as home, home.serving("--no-sandbox") as server:
        yield server


@contextlib.contextmanager
def _fastmcp(shop: int) -> Iterator[ServerProcess]:
    python, key = _interpreter("REACHBOX_BENCH_FASTMCP"), secrets.token_hex()
    env = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_LOG_LEVEL": "ERROR"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "gateway.py").write_text(_FASTMCP)
        with _uvicorn(python, "gateway:app", folder, env | {"KEY": key, "SHOP": f"http://127.0.0.1:{shop}"}) as port:
            yield ServerProcess(port, key)


@contextlib.contextmanager
def _contextforge(shop: int) -> Iterator[ServerProcess]:
    python = _interpreter("REACHBOX_BENCH_CONTEXTFORGE")
    made_up = ("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET", "PLATFORM_ADMIN_PASSWORD", "DEFAULT_USER_PASSWORD")
    env = {name: secrets.token_urlsafe(48) for name in (*made_up, "BASIC_AUTH_PASSWORD")}
    env |= {f"{feature}_ENABLED": "false" for feature in _CONTEXTFORGE_OFF}
    env |= {"OTEL_ENABLE_OBSERVABILITY": "false", "ENABLE_METRICS": "false", "CACHE_TYPE": "memory"}
    env |= {"SSRF_ALLOW_LOCALHOST": "true", "PLATFORM_ADMIN_EMAIL": _ADMIN, "DISABLE_ACCESS_LOG": "true"}
    tool = {
        "name": "order",
        "url": f"http://127.0.0.1:{shop}/orders/{{order_id}}",
        "integration_type": "REST",
        "request_type": "GET",
        "input_schema": {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]},
    }
    with tempfile.TemporaryDirectory() as folder:
        env["DATABASE_URL"] = f"sqlite:///{folder}/gateway.db"
        # It loads its trusted roots for each call, even over plain HTTP; the usual bundle would be most of its time.
        env["SSL_CERT_FILE"] = str(egress_baseline.write_certificates(Path(folder), ["localhost"])[0])
        words = [python, "-m", "mcpgateway.utils.create_jwt_token", "--username", _ADMIN, "--admin", "--exp", "60"]
        key = processes.output("making a token", words, cwd=folder, env=env).split()[-1]
        with _uvicorn(python, "mcpgateway.main:app", folder, env) as port:
            url, headers = f"http://127.0.0.1:{port}/tools", {"authorization": f"Bearer {key}"}
            if (added := httpx.post(url, json={"tool": tool}, headers=headers, trust_env=False, timeout=60)).is_error:
                raise Unavailable(f"it refused the tool: {added.text[:300]}")
            yield ServerProcess(port, key)


def _interpreter(variable: str) -> str:
    if not os.path.isfile(python := os.environ.get(variable, "")):
        raise Unavailable(f"set {variable} to the Python of an environment that has it")
    return os.path.abspath(python)


def _uvicorn(python: str, app: str, folder: str, env: dict[str, str]) -> AbstractContextManager[int]:
    """The peer inherits no variable, so neither a proxy nor a telemetry collector is known to it."""
    return servers.uvicorn(python, app, cwd=folder, env=env | {"HOME": folder})


_OURS = _Gateway(
    "Reachbox",
    "Checks key, scope, schema, concurrency and breaker; binds the subject; shapes the result; "
    "counts every call and audits a tenth of reads",
    _reachbox,
)
_PEERS = (
    _Gateway("FastMCP", "Checks a fixed token, its scope and the argument's type; records nothing", _fastmcp),
    _Gateway(
        "ContextForge",
        "Checks a JWT, the user's permissions and the tool's visibility; "
        "its metrics, audit, rate limits and plugins are off, so it records nothing",
        _contextforge,
        "/mcp/",
        "order",
    ),
)
