"""Adapters, found by name and imported only when they are used."""

from importlib.metadata import entry_points
from pkgutil import resolve_name

from reachbox.calls.adapter import Adapter
from reachbox.errors import ConfigError
from reachbox.installing.extras import needing, require_mcp

ENTRY_POINTS = "reachbox.adapters"

# A connection's `type` -> its Adapter.
KINDS = {
    "agent": "reachbox.adapters.agent:AgentAdapter",
    "grpc": "reachbox.adapters.grpc.adapter:GrpcAdapter",
    "http": "reachbox.adapters.http.adapter:HttpAdapter",
    "mcp": "reachbox.adapters.mcp.adapter:McpAdapter",
    "python": "reachbox.adapters.python:PythonAdapter",
    "queue": "reachbox.adapters.queue:QueueAdapter",
    "sql": "reachbox.adapters.sql.adapter:SqlAdapter",
    "webhook": "reachbox.adapters.webhook:WebhookAdapter",
}
_EXTRAS = ("grpc", "queue")  # each named as its kind


def find_adapter(kind: str) -> type[Adapter]:
    if kind == "mcp":
        require_mcp()
    if kind in _EXTRAS:
        with needing(kind):
            adapter = resolve_name(KINDS[kind])
    else:
        adapter = resolve_name(KINDS[kind]) if kind in KINDS else _installed(kind)
    if not (isinstance(adapter, type) and issubclass(adapter, Adapter)):
        raise ConfigError(f"the entry point {kind!r} must name a subclass of reachbox.calls.adapter.Adapter")
    return adapter


def _installed(kind: str) -> object:
    points = entry_points(group=ENTRY_POINTS)
    if kind not in points.names:
        raise ConfigError(
            f"{kind!r} is not a kind of connection; use one of {', '.join(sorted({*KINDS, *points.names}))}"
        )
    try:
        return points[kind].load()
    except Exception as error:
        raise ConfigError(f"cannot load the adapter {points[kind].value}: {error!r}") from None
