"""Adapters, found by name and imported only when they are used."""

from pkgutil import resolve_name

from reachbox.calls.adapter import Adapter
from reachbox.errors import ConfigError

# A connection's `type` -> its Adapter.
KINDS = {
    "http": "reachbox.adapters.http:HttpAdapter",
}


def find_adapter(kind: str) -> type[Adapter]:
    if kind not in KINDS:
        raise ConfigError(f"{kind!r} is not a kind of connection; use one of {', '.join(KINDS)}")
    adapter: type[Adapter] = resolve_name(KINDS[kind])
    return adapter
