"""A span for each call, by OpenTelemetry's ``execute_tool`` convention. Nothing is recorded until a provider is set."""

from opentelemetry import trace

from reachbox.calls.audit import size_of
from reachbox.calls.call import Trail
from reachbox.calls.envelope import Reply

_tracer = trace.get_tracer("reachbox")


def start(trail: Trail) -> trace.Span:
    # A span can be given its trace id only through a parent, so a call without one gets a made-up parent.
    parent_id = int(trail.parent_span_id or trail.span_id, 16)
    parent = trace.SpanContext(int(trail.w3c_id, 16), parent_id, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    span = _tracer.start_span("execute_tool", trace.set_span_in_context(trace.NonRecordingSpan(parent)))
    if span.is_recording():
        trail.span_id = trace.format_span_id(span.get_span_context().span_id)
    return span


def end(span: trace.Span, trail: Trail, reply: Reply) -> None:
    if not span.is_recording():
        return
    span.set_attributes(
        {
            "gen_ai.operation.name": "execute_tool",
            "reachbox.status": reply.status,
            "reachbox.retries": trail.retries,
            "reachbox.bytes": size_of(reply),
            "reachbox.replayed": reply.replayed,
        }
    )
    if tool := trail.tool:
        span.update_name(f"execute_tool {tool.name}")
        span.set_attributes({"gen_ai.tool.name": tool.name, "reachbox.effect": tool.spec.effect})
    if reply.error and reply.status in ("failed", "unknown"):
        span.set_attribute("error.type", reply.error.code.value)
        span.set_status(trace.StatusCode.ERROR)
    span.end()
