"""Every feature through every door that offers it, on both backends, and how its cost grows with its size."""

import contextlib
import itertools
import logging
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from reachbox.benchmarks import servers
from reachbox.benchmarks.figures import Figure
from reachbox.benchmarks.interfaces import REMOTE, Interface, Rest, expect
from reachbox.benchmarks.servers import Home
from reachbox.benchmarks.suites.wide.cases import (
    CATALOGUES,
    IN_THE_CATALOGUE,
    IN_THE_SANDBOX,
    Feature,
    Timed,
    TimedCall,
)
from reachbox.benchmarks.suites.wide.local import Cli, Python
from reachbox.errors import Unavailable

# Docker has no pool here: whether a sample found a container waiting would outweigh its size.
BACKENDS: dict[str, dict[str, Any]] = {"native": {}, "docker": {"pool": 0}}
SLACK = 1.25  # "about" ten times
_ROOMY: dict[str, Any] = {"workspace_quota": "256m", "limits": {"memory": "1g", "timeout": 120}}
_SECONDS_A_FIGURE, _MOST_SAMPLES = 0.1, 25
_COMMANDS = (
    ("reachbox --help", "--help", "Usage"),
    ("first-time set-up: the native backend", "setup --no-proxy", "native backend is ready"),
    ("first-time set-up: then the egress proxy", "setup", "proxy is ready"),
)

Times = dict[tuple[str, str, str], dict[int, float]]  # (feature, unit, door and backend) -> size -> ms
logger = logging.getLogger("reachbox.benchmarks")


def measure(quick: bool = False) -> list[Figure]:
    times: Times = defaultdict(dict)
    with servers.shop() as shop:
        for backend in BACKENDS:
            try:
                _in_the_sandbox(times, shop, backend, quick)
            except Unavailable as error:
                logger.warning("left out the rest of %s: %s", backend, error)
        _in_the_catalogue(times, shop, quick)
        commands = list(_commands(shop, quick))
    return [*(figure for row, sizes in times.items() for figure in growth(*row, sizes)), *commands]


def growth(feature: str, unit: str, where: str, times: dict[int, float]) -> Iterator[Figure]:
    """A figure for each size. Each but the first may cost as many times the one before as it is larger."""
    for smaller, size in itertools.pairwise([0, *times]):
        figure = Figure(f"{feature}{f': {size:,} {unit}' if size else ''}; {where}", times[size], "ms")
        if smaller:
            most, grown = SLACK * size / smaller, times[size] / times[smaller]
            figure = replace(figure, baseline=times[smaller], baseline_name=f"{smaller:,} {unit}", met=grown <= most)
            figure = replace(figure, target=f"at most {most:,g}x as long", note=f"{grown:.1f}x as long")
        yield figure


def _in_the_sandbox(times: Times, shop: int, backend: str, quick: bool) -> None:
    with (
        servers.home(shop, backend=backend, **_ROOMY, **BACKENDS[backend]) as home,
        home.website() as website,
        _doors(home) as (rest, doors),
    ):
        for turn, case in enumerate(IN_THE_SANDBOX):
            for size in _sizes(case, backend, quick):
                case.lay_out(rest, size)
                for door in _chosen(doors, case, turn if quick else None):
                    # A template or the proxy may be yet to load. A command or a Docker run always starts cold.
                    warm_up = backend == "native" and not isinstance(door, Cli) and size == case.sizes[0]
                    ms = _ms(partial(case.ready, TimedCall(door, size, rest, website)), warm_up, quick)
                    times[case.name, case.unit, f"{door.name}, {backend}"][size] = ms


def _in_the_catalogue(times: Times, shop: int, quick: bool) -> None:
    for size in CATALOGUES[: 2 if quick else None]:
        with servers.home(shop, size) as home, _doors(home, "--no-sandbox") as (rest, doors):
            for turn, case in enumerate(IN_THE_CATALOGUE):
                for door in _chosen(doors, case, turn if quick else None):
                    ms = _ms(partial(case.ready, TimedCall(door, size, rest, "")), not isinstance(door, Cli), quick)
                    times[case.name, case.unit, door.name][size] = ms


def _commands(shop: int, quick: bool) -> Iterator[Figure]:
    with servers.home(shop) as home, tempfile.TemporaryDirectory() as cache:
        new = replace(home, env=home.env | {"REACHBOX_CACHE": cache})
        for name, command, says in _COMMANDS[: 1 if quick else None]:
            try:
                yield Figure(name, _ms(partial(_command, new, command, says), False, once="setup" in command), "ms")
            except Unavailable as error:
                logger.warning("left out %s: %s", name, error)


def _command(home: Home, command: str, says: str) -> Timed:
    return lambda: expect(says in home.command(*command.split()), True)


def _sizes(case: Feature, backend: str, quick: bool) -> tuple[int, ...]:
    """Docker's fixed cost hides what the smallest size would show, and takes most of the suite's time."""
    if backend == "docker":
        return case.sizes[:1] if quick else case.sizes[-2:]
    return case.sizes[:2] if quick else case.sizes


def _chosen(doors: list[Interface], case: Feature, turn: int | None) -> list[Interface]:
    """The doors that offer the case or, with a ``turn``, only the one whose turn it is."""
    offering = [door for door in doors if door.name in case.doors]
    return offering if turn is None else [offering[turn % len(offering)]]


@contextlib.contextmanager
def _doors(home: Home, *options: str) -> Iterator[tuple[Rest, list[Interface]]]:
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(home.serving(*options))
        makers: list[Callable[[], Interface]] = [partial(Python, home), partial(Cli, home)]
        makers += [partial(door, server) for door in REMOTE]
        doors = [stack.enter_context(contextlib.closing(make())) for make in makers]
        yield stack.enter_context(contextlib.closing(Rest(server))), doors


def _ms(ready: Callable[[], Timed], warm_up: bool, once: bool) -> float:
    """The median of as many samples as a tenth of a second allows."""
    if warm_up:
        ready()()
    samples: list[float] = []
    deadline = time.perf_counter() + _SECONDS_A_FIGURE
    while not samples or (not once and len(samples) < _MOST_SAMPLES and time.perf_counter() < deadline):
        call = ready()
        started = time.perf_counter()
        call()
        samples.append((time.perf_counter() - started) * 1e3)
    return median(samples)
