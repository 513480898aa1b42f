"""The ways in which calls are timed."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

PACE = 0.15
CALLERS = 4
T = TypeVar("T")


def ms(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return (time.perf_counter() - started) * 1e3


def in_turn(rounds: int, *measures: Callable[[], T], warm_up: int = 0) -> list[tuple[T, ...]]:
    """The samples of each of ``measures``. They take turns, so that a machine that slows down slows all alike."""
    samples = [[measure() for measure in measures] for _ in range(warm_up + rounds)]
    return [*zip(*samples[warm_up:], strict=True)]


def paced(call: Callable[[], object], count: int, pace: float = PACE) -> list[float]:
    """Milliseconds for each of ``count`` calls, started ``pace`` seconds apart or as soon after as can be."""
    return paced_each([call] * count, pace)


def paced_each(calls: Iterable[Callable[[], object]], pace: float = PACE) -> list[float]:
    samples = []
    time.sleep(pace)
    for call in calls:
        samples.append(ms(call))
        time.sleep(max(pace - samples[-1] / 1e3, 0))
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


def sharing(connections: Iterable[T], call: Callable[[T], None]) -> Callable[[], None]:
    """A call for many threads, which gives each one of ``connections`` that no other is using."""
    idle: SimpleQueue[T] = SimpleQueue()
    for connection in connections:
        idle.put(connection)

    def once() -> None:
        try:
            call(taken := idle.get())
        finally:
            idle.put(taken)

    return once
