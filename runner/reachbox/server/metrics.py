"""What /metrics reports. Labels name tools and codes, never a subject or anything that a caller typed."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from reachbox.calls.audit import Audit
from reachbox.calls.call import Request, Trail
from reachbox.calls.envelope import Reply
from reachbox.jobs.metrics import JobMetrics
from reachbox.reach import Reach

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


def registry_for(reach: Reach) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Calls(reach.audit))
    ProcessCollector(registry=registry)
    registry.register(JobMetrics(reach.jobs))
    seconds = Histogram(
        "reachbox_call_duration_seconds", "How long calls took.", ["tool"], buckets=_SECONDS, registry=registry
    )

    def observe(_: Request, trail: Trail, reply: Reply) -> None:
        if trail.tool:
            seconds.labels(trail.tool.name).observe(reply.duration_ms / 1000)

    reach.audit.observers.append(observe)
    return registry


class _Calls(Collector):
    def __init__(self, audit: Audit) -> None:
        self._audit = audit

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily(
            "reachbox_calls", "Calls, kept in the audit or not.", labels=["tool", "status", "code"]
        )
        for labels, count in self._audit.counts.items():
            calls.add_metric([str(label) for label in labels], count)
        yield calls
