"""Records a run's use over time, if it asks for that."""

import os

from reachbox_guest import layout
from reachbox_guest.meters import Meters

MAX_SAMPLES = 1000
_COUNTERS = ("cpu_ns", "throttled_ns")
_LEVELS = ("memory", "pids", "active_cache", "inactive_cache")


class Sampler:
    def __init__(self, meters: Meters, every: float | None, started: float) -> None:
        self._meters, self._every, self._started = meters, every or 0, started
        self._before = [meters.read(meter) or 0 for meter in _COUNTERS] if every else []
        self.due = started if every else float("inf")
        # Seconds, then the fields of the host's Sample in their order, with times in nanoseconds
        self.samples: list[list[float]] = []

    def take(self, now: float) -> None:
        if not self._every:
            return
        if len(self.samples) == MAX_SAMPLES:  # halve the detail, keeping each pair's peaks
            self.samples = [[*map(max, *self.samples[at : at + 2])] for at in range(0, MAX_SAMPLES, 2)]
            self._every *= 2
        spent = [
            (self._meters.read(meter) or 0) - before for meter, before in zip(_COUNTERS, self._before, strict=True)
        ]
        memory, pids, *caches = (self._meters.read(meter) or 0 for meter in _LEVELS)
        held = max(memory - sum(caches), 0), sum(caches), pids
        work, *others = ((info.f_blocks - info.f_bfree) * info.f_frsize for info in map(os.statvfs, layout.WRITABLE))
        self.samples.append([now - self._started, *spent, *held, work, max(others)])
        self.due = now + self._every
