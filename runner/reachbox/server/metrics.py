"""What /metrics reports. Labels name tools and codes, never a subject or anything that a caller typed."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from reachbox.calls.call import CallRequest, Trail
from reachbox.calls.envelope import Reply
from reachbox.reach import Reach

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_OF_A_WORKER = {
    "up": ("alive", "Whether the worker has reported within its lease."),
    "slots": ("slots", "Jobs that it may run at once."),
    "running": ("running", "Jobs that it is running."),
    "draining": ("draining", "Whether it is finishing its jobs in order to stop."),
}


def registry_for(reach: Reach) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_ReadAtScrape(reach))
    ProcessCollector(registry=registry)
    seconds = Histogram(
        "reachbox_call_duration_seconds", "How long calls took.", ["tool"], buckets=_SECONDS, registry=registry
    )
    retries = Counter("reachbox_retries", "Attempts after a call's first.", ["tool"], registry=registry)
    replays = Counter("reachbox_replays", "Repeated writes that the ledger answered.", ["tool"], registry=registry)
    degraded = Counter("reachbox_degraded", "Calls that a fallback answered.", ["tool"], registry=registry)
    alerts = Counter("reachbox_alerts", "Alerts raised.", ["kind"], registry=registry)

    def observe(_: CallRequest, trail: Trail, reply: Reply) -> None:
        if trail.tool:
            seconds.labels(trail.tool.name).observe(reply.duration_ms / 1000)
            for counter, count in (retries, trail.retries), (replays, reply.replayed), (degraded, reply.degraded):
                if count:
                    counter.labels(trail.tool.name).inc(count)

    reach.audit.observers.append(observe)
    reach.alerts.listeners.append(lambda alert: alerts.labels(alert.kind).inc())
    return registry


class _ReadAtScrape(Collector):
    def __init__(self, reach: Reach) -> None:
        self._reach = reach

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily(
            "reachbox_calls", "Calls, kept in the audit or not.", labels=["tool", "status", "code"]
        )
        for labels, count in self._reach.audit.counts.items():
            calls.add_metric([str(label) for label in labels], count)
        yield calls
        breakers = GaugeMetricFamily("reachbox_breaker_open", "1 while a connection is cut off.", labels=["connection"])
        opened = self._reach.breakers.open_connections()
        for name in self._reach.registry.catalogue.connections:
            breakers.add_metric([name], name in opened)
        yield breakers
        yield from self._jobs()

    def _jobs(self) -> Iterator[Metric]:
        """Every server reports the whole cluster's queue and workers, at most a second old."""
        backlog = self._reach.jobs.backlog
        for state in ("queued", "running"):
            count = sum(each.count for each in backlog if each.state == state)
            yield GaugeMetricFamily(f"reachbox_jobs_{state}", f"Jobs that are {state}.", count)
        oldest_s = max((each.oldest_s for each in backlog if each.state == "queued"), default=0)
        yield GaugeMetricFamily("reachbox_jobs_oldest_queued_seconds", "The age of the oldest queued job.", oldest_s)
        for name, (field, meaning) in _OF_A_WORKER.items():
            gauge = GaugeMetricFamily(f"reachbox_worker_{name}", meaning, labels=["worker"])
            for worker in self._reach.jobs.workers:
                gauge.add_metric([worker.id], getattr(worker, field))
            yield gauge
