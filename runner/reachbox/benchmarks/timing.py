"""The two ways in which a call is timed."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

PACE = 0.15
CALLERS = 4


def paced(call: Callable[[], object], count: int, pace: float = PACE) -> list[float]:
    """Milliseconds for each of ``count`` calls, started ``pace`` seconds apart or as soon after as can be."""
    samples = []
    time.sleep(pace)
    for _ in range(count):
        started = time.perf_counter()
        call()
        samples.append((spent := time.perf_counter() - started) * 1e3)
        time.sleep(max(pace - spent, 0))
    return samples


def sustained(call: Callable[[], object], seconds: float, callers: int = CALLERS) -> float:
    """Calls a second, from ``callers`` threads that each call again as soon as they have an answer."""
    started = time.perf_counter()

    def caller(_: int) -> int:
        count = 0
        while not count or time.perf_counter() - started < seconds:
            call()
            count += 1
        return count

    with ThreadPoolExecutor(callers) as threads:
        return sum(threads.map(caller, range(callers))) / (time.perf_counter() - started)
