"""A span for each call, by OpenTelemetry's ``execute_tool`` convention. Nothing is recorded until a provider is set."""

import time
from contextvars import ContextVar

from opentelemetry import trace
from opentelemetry.context import Context

from reachbox.calls.audit.log import size_of
from reachbox.calls.call import Trail
from reachbox.calls.envelope import Reply
from reachbox.redaction.redactor import pseudonym

_tracer = trace.get_tracer("reachbox")
_ids_are_ours = False
starting: ContextVar[int] = ContextVar("starting")  # the trace id of the root span that is being made


def use(tracer: trace.Tracer) -> None:
    """In place of the application's tracer: one that takes a root span's trace id from ``starting``."""
    global _tracer, _ids_are_ours
    _tracer, _ids_are_ours = tracer, True


def start(trail: Trail) -> trace.Span:
    span = _tracer.start_span("execute_tool", _context(trail))
    if span.is_recording():
        trail.span_id = trace.format_span_id(span.get_span_context().span_id)
    return span


def _context(trail: Trail) -> Context:
    if _ids_are_ours and not trail.parent_span_id:
        starting.set(int(trail.w3c_id, 16))
        return Context()
    # Another's tracer can be given a trace id only through a parent, so a call without one gets a made-up parent.
    parent_id = int(trail.parent_span_id or trail.span_id, 16)
    parent = trace.SpanContext(int(trail.w3c_id, 16), parent_id, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    return trace.set_span_in_context(trace.NonRecordingSpan(parent))


def end(span: trace.Span, trail: Trail, reply: Reply) -> None:
    if not span.is_recording():
        return
    span.set_attributes(
        {
            "gen_ai.operation.name": "execute_tool",
            "reachbox.status": reply.status,
            "reachbox.retries": trail.retries,
            "reachbox.bytes": size_of(trail, reply),
            "reachbox.replayed": reply.replayed,
        }
    )
    if trail.trace_id != trail.w3c_id:
        span.set_attribute("reachbox.trace_id", pseudonym(trail.trace_id))
    began_ns = time.time_ns() - int(reply.duration_ms * 1e6)
    for hop, ms, _ in trail.hops:  # their details stay in the audit
        if hop != "error_body":  # which is nothing but its detail
            span.add_event(hop, timestamp=began_ns + int(ms * 1e6))
    if tool := trail.tool:
        span.update_name(f"execute_tool {tool.name}")
        span.set_attributes({"gen_ai.tool.name": tool.name, "reachbox.effect": tool.spec.effect})
    if reply.error and reply.status in ("failed", "unknown"):
        span.set_attribute("error.type", reply.error.code.value)
        span.set_status(trace.StatusCode.ERROR)
    span.end()
