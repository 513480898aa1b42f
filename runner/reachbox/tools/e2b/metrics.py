"""What a sandbox uses. It is measured only when that is asked for, so that an idle one stays frozen."""

from collections import deque
from dataclasses import dataclass

from reachbox.sandbox.interactive import SessionUsage
from reachbox.tools.e2b.errors import NotOffered
from reachbox.tools.e2b.records import SandboxRecord

KEPT = 720


@dataclass(frozen=True)
class SandboxMeasurement:
    at: float
    cpus: float
    cpu_percent: float  # of its cores, since the measurement before
    memory: int
    memory_limit: int
    disk: int
    disk_limit: int


class SandboxMeasurements:
    def __init__(self, began: float) -> None:
        self.all: deque[SandboxMeasurement] = deque(maxlen=KEPT)
        self._at, self._cpu_ns = began, 0

    def add(self, record: SandboxRecord, usage: SessionUsage, now: float) -> None:
        if usage.cpu_ns is None or usage.memory is None:
            raise NotOffered("get_metrics on this backend", "its containers cannot read their own figures")
        # The count starts again in the container that it wakes in.
        used = usage.cpu_ns - (self._cpu_ns if self._cpu_ns <= usage.cpu_ns else 0)
        percent = min(used / 1e7 / max(now - self._at, 0.001) / record.cpus, 100)
        self.all.append(
            SandboxMeasurement(
                now, record.cpus, round(percent, 2), usage.memory, record.memory, usage.disk, usage.disk_limit
            )
        )
        self._at, self._cpu_ns = now, usage.cpu_ns
