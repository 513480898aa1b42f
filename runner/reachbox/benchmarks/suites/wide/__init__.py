"""Every feature through every interface that offers it, on each backend, and how its cost grows with its size."""

import contextlib
import itertools
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from reachbox.benchmarks import servers, timing
from reachbox.benchmarks.figures import Figure, left_out_on
from reachbox.benchmarks.interfaces import REMOTE, Interface, Rest, expect
from reachbox.benchmarks.servers import Home
from reachbox.benchmarks.suites.wide.cases import CATALOGUES, IN_THE_CATALOGUE, IN_THE_SANDBOX, Feature, Setting, Timed
from reachbox.benchmarks.suites.wide.local import Cli, Python
from reachbox.errors import Unavailable

# Docker has no pool here: whether a sample found a container waiting would outweigh its size.
BACKENDS: dict[str, dict[str, Any]] = {"native": {}, "nested": {}, "docker": {"pool": 0}}
SLACK = 1.25  # "about" ten times
_ROOMY: dict[str, Any] = {"workspace_quota": "2g", "limits": {"memory": "1g", "timeout": 120}}
_SECONDS_A_FIGURE, _SECONDS_FOR_THREE, _MOST_SAMPLES = 0.1, 0.25, 25
_COMMANDS = (
    ("reachbox --help", "--help", "Usage"),
    ("first-time set-up: the native backend", "setup --no-proxy", "native backend is ready"),
    ("first-time set-up: then the egress proxy", "setup", "proxy is ready"),
)

Times = dict[tuple[str, str, str], dict[int, float]]  # (feature, unit, interface and backend) -> size -> ms


def measure(quick: bool = False) -> list[Figure]:
    times: Times = defaultdict(dict)
    with servers.shop() as shop:
        for backend in BACKENDS:
            with left_out_on(Unavailable, f"the rest of {backend}"):
                _in_the_sandbox(times, shop, backend, quick)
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
        _interfaces(home) as (rest, interfaces),
    ):
        for turn, case in enumerate(IN_THE_SANDBOX):
            for size in _sizes(case, backend, quick):
                case.lay_out(rest, size)
                for interface in _chosen(interfaces, case, turn if quick else None):
                    # A template, the proxy or a workspace may be yet to load. A command or a Docker run starts cold.
                    unloaded = size == case.sizes[0] or bool(case.workspace)
                    warm_up = backend != "docker" and not isinstance(interface, Cli) and unloaded
                    ms = _ms(partial(case.ready, Setting(interface, size, rest, website)), warm_up, quick)
                    times[case.name, case.unit, f"{interface.name}, {backend}"][size] = ms


def _in_the_catalogue(times: Times, shop: int, quick: bool) -> None:
    for size in CATALOGUES[: 2 if quick else None]:
        with servers.home(shop, size) as home, _interfaces(home, "--no-sandbox") as (rest, interfaces):
            for turn, case in enumerate(IN_THE_CATALOGUE):
                for interface in _chosen(interfaces, case, turn if quick else None):
                    ms = _ms(
                        partial(case.ready, Setting(interface, size, rest, "")), not isinstance(interface, Cli), quick
                    )
                    times[case.name, case.unit, interface.name][size] = ms


def _commands(shop: int, quick: bool) -> Iterator[Figure]:
    with servers.home(shop) as home, tempfile.TemporaryDirectory() as cache:
        new = replace(home, env=home.env | {"REACHBOX_CACHE": cache})
        for name, command, says in _COMMANDS[: 1 if quick else None]:
            with left_out_on(Unavailable, name):
                yield Figure(name, _ms(partial(_command, new, command, says), False, once="setup" in command), "ms")


def _command(home: Home, command: str, says: str) -> Timed:
    return lambda: expect(says in home.command(*command.split()), True)


def _sizes(case: Feature, backend: str, quick: bool) -> tuple[int, ...]:
    """Docker's fixed cost hides what the smallest size would show, and takes most of the suite's time."""
    if backend != "native" and quick:
        return case.sizes[:1]
    return case.sizes[-2:] if backend == "docker" else case.sizes[: 2 if quick else None]


def _chosen(interfaces: list[Interface], case: Feature, turn: int | None) -> list[Interface]:
    """The interfaces that offer the case or, with a ``turn``, only the one whose turn it is."""
    offering = [interface for interface in interfaces if interface.name in case.interfaces]
    return offering if turn is None else [offering[turn % len(offering)]]


@contextlib.contextmanager
def _interfaces(home: Home, *options: str) -> Iterator[tuple[Rest, list[Interface]]]:
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(home.serving(*options))
        local = [stack.enter_context(kind(home)) for kind in (Python, Cli)]
        interfaces = [*local, *(stack.enter_context(kind(server)) for kind in REMOTE)]
        yield stack.enter_context(Rest(server)), interfaces


def _ms(ready: Callable[[], Timed], warm_up: bool, once: bool) -> float:
    """The median of as many samples as a tenth of a second allows, or of up to three in a quarter of a second."""
    if warm_up:
        ready()()
    samples: list[float] = []
    started = time.perf_counter()
    while True:
        samples.append(timing.ms(ready()))
        allowed = _SECONDS_FOR_THREE if len(samples) < 3 else _SECONDS_A_FIGURE
        if once or len(samples) == _MOST_SAMPLES or time.perf_counter() - started > allowed:
            return median(samples)
