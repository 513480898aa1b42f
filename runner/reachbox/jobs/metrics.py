"""The queue and the workers, for Prometheus. Every server reports the whole cluster's, at most a second old."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from reachbox.jobs.service import Jobs

_OF_A_WORKER = {
    "up": ("alive", "Whether the worker has reported within its lease."),
    "slots": ("slots", "Jobs that it may run at once."),
    "running": ("running", "Jobs that it is running."),
    "draining": ("draining", "Whether it is finishing its jobs in order to stop."),
}


class JobMetrics(Collector):
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    def collect(self) -> Iterator[Metric]:
        backlog = self._jobs.backlog
        for state in ("queued", "running"):
            count = sum(each.count for each in backlog if each.state == state)
            yield GaugeMetricFamily(f"reachbox_jobs_{state}", f"Jobs that are {state}.", count)
        oldest_s = max((each.oldest_s for each in backlog if each.state == "queued"), default=0)
        yield GaugeMetricFamily("reachbox_jobs_oldest_queued_seconds", "The age of the oldest queued job.", oldest_s)
        for name, (field, meaning) in _OF_A_WORKER.items():
            gauge = GaugeMetricFamily(f"reachbox_worker_{name}", meaning, labels=["worker"])
            for worker in self._jobs.workers:
                gauge.add_metric([worker.id], getattr(worker, field))
            yield gauge
