"""Exports the calls' spans as the standard OTEL_* variables say. Without them, the SDK is not even imported."""

import functools
import os
import sys
from importlib.metadata import entry_points

from reachbox.calls.audit import spans
from reachbox.errors import ConfigError
from reachbox.installing.extras import needing

_PROTOCOLS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def configure() -> None:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return
    named = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    if names := frozenset(name.strip().lower() for name in named.split(",")) - {"none", ""}:
        _export(names)


@functools.cache
def _export(names: frozenset[str]) -> None:
    """The provider is ours alone, so other libraries' spans, which nothing redacts, are not exported through it."""
    with needing("otel"):  # an optional extra
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

    class CallsIds(RandomIdGenerator):
        def generate_trace_id(self) -> int:
            return spans.starting.get()

        def is_trace_id_random(self) -> bool:
            return False

    resource = Resource.create({"service.name": "reachbox"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, id_generator=CallsIds())  # it sends what is left at exit
    for name in sorted(names):
        options = {"out": sys.stderr} if name == "console" else {}  # standard output carries replies, or MCP
        provider.add_span_processor(BatchSpanProcessor(_exporter(name)(**options)))
    spans.use(provider.get_tracer("reachbox"))


def _exporter(name: str) -> type:
    installed = entry_points(group="opentelemetry_traces_exporter")
    if name == "otlp":
        protocol = _otlp("PROTOCOL") or "http/protobuf"
        if protocol not in _PROTOCOLS:
            raise ConfigError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be {' or '.join(_PROTOCOLS)}, not {protocol!r}")
        name = _PROTOCOLS[protocol]
        with needing("otel"):
            import opentelemetry.exporter.otlp.proto.common  # noqa: F401
    if name not in installed.names:
        raise ConfigError(f"no trace exporter {name!r} is installed; install it, or set OTEL_TRACES_EXPORTER=otlp")
    exporter: type = installed[name].load()
    return exporter


def _otlp(setting: str) -> str:
    given = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{setting}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{setting}")
    return (given or "").strip()
