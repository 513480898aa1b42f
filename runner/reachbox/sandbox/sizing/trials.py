"""Runs one script repeatedly under given limits, and sums up what it used."""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import median

from reachbox.config.limits import Limits
from reachbox.sandbox.blocking import Runner
from reachbox.sandbox.request import RunOptions
from reachbox.sandbox.result import Result, Sample, Status

_SAMPLE_SECONDS = 0.01


@dataclass(frozen=True)
class Script:
    code: bytes
    options: RunOptions
    ran: Callable[[Result], None] = lambda _: None  # told of every run


@dataclass(frozen=True)
class Trial:
    """Times are in milliseconds. A peak is the highest of any run."""

    backend: str
    limits: Limits
    callers: int
    statuses: dict[str, int]
    limits_hit: list[str]
    complaint: str  # the last line on standard error of a run that failed
    runs_a_second: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    longest_ms: float
    cpu_ms: float
    throttled_ms: float
    cpus: float
    memory_bytes: int
    pids: int
    work_bytes: int
    tmp_bytes: int
    samples: tuple[Sample, ...] = field(repr=False)  # of the run that took most memory

    @property
    def outcome(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in self.statuses.items())

    @property
    def is_clean(self) -> bool:
        """Every run finished, and none was held back by a limit, so the peaks are the script's own appetite."""
        return set(self.statuses) == {Status.OK} and set(self.limits_hit) <= {"output"}


def trial(runner: Runner, script: Script, limits: Limits, runs: int, callers: int = 1) -> Trial:
    options: RunOptions = {**script.options, "limits": limits, "sample_every": _SAMPLE_SECONDS}

    def once(_: int) -> _Reading:
        started = time.perf_counter()
        result = runner.run(script.code, **options)
        reading = _Reading.of(result, (time.perf_counter() - started) * 1e3)
        script.ran(result)
        return reading

    started = time.perf_counter()
    with ThreadPoolExecutor(callers) as threads:
        readings = [*threads.map(once, range(runs))]
    spent = time.perf_counter() - started
    latencies = [reading.latency_ms for reading in readings]
    samples = [sample for reading in readings for sample in reading.samples]
    hungriest = max(readings, key=lambda reading: reading.memory)
    return Trial(
        backend=runner.backend,
        limits=limits,
        callers=callers,
        statuses=dict(Counter(reading.status for reading in readings)),
        limits_hit=sorted({limit for reading in readings for limit in reading.limits_hit}),
        complaint=next((reading.complaint for reading in readings if reading.complaint), ""),
        runs_a_second=runs / spent,
        p50_ms=median(latencies),
        p95_ms=percentile(latencies, 0.95),
        p99_ms=percentile(latencies, 0.99),
        longest_ms=max(reading.wall_ms for reading in readings),
        cpu_ms=median(reading.cpu_ms for reading in readings),
        throttled_ms=median(reading.samples[-1].throttled_ms if reading.samples else 0 for reading in readings),
        # The CPU limit is a quota for each tenth of a second, so a shorter run needs only its share of one.
        cpus=max(reading.cpu_ms / max(reading.wall_ms, 100) for reading in readings),
        memory_bytes=hungriest.memory,
        pids=max(reading.pids for reading in readings),
        work_bytes=max((sample.work_bytes for sample in samples), default=0),
        tmp_bytes=max((sample.tmp_bytes for sample in samples), default=0),
        samples=hungriest.samples,
    )


@dataclass(frozen=True)
class _Reading:
    """The figures of one run, without its files and output, which may be large."""

    status: str
    limits_hit: tuple[str, ...]
    complaint: str
    latency_ms: float
    wall_ms: float
    cpu_ms: float
    memory: int
    pids: int
    samples: tuple[Sample, ...]

    @classmethod
    def of(cls, result: Result, latency_ms: float) -> "_Reading":
        usage, samples = result.usage, result.usage.samples
        # The kernel's peak misses nothing but includes the file cache; samples leave that out but can miss a spike.
        kernels_peak = (usage.peak_memory_bytes or 0) - max((sample.cache_bytes for sample in samples), default=0)
        memory = max([kernels_peak, *(sample.memory_bytes for sample in samples)])
        pids = max([usage.peak_pids or 0, *(sample.pids for sample in samples)])
        complaint = "" if result.status == Status.OK else result.stderr.strip().rpartition("\n")[2][:200]
        figures = latency_ms, usage.wall_ms, usage.cpu_ms or 0
        return cls(result.status, result.limits_hit, complaint, *figures, memory, pids, samples)


def percentile(samples: list[float], share: float) -> float:
    return sorted(samples)[min(int(share * len(samples)), len(samples) - 1)]
