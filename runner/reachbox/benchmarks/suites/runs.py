"""Latency and throughput of each backend beside ``docker run`` and other sandboxes, interleaved in one run."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from statistics import median

from reachbox.benchmarks import contenders, timing, workloads
from reachbox.benchmarks.contenders import BASELINE, RunOnce
from reachbox.benchmarks.figures import Figure, left_out_on
from reachbox.benchmarks.peers import PEERS
from reachbox.errors import ReachboxError
from reachbox.sandbox.sizing.trials import percentile

EVERY_LIMIT = "new each call; every limit"
_WITH_A_PACKAGE = "native with one added package"

# Times as fast as `docker run`.
_LATENCY_TARGETS = {"hello": 100, "groupby": 78, "plot": 14}
_RATE_TARGETS = {"hello": 30, "groupby": 23, "plot": 14}
_WAITING_TARGETS = {"hello": 20, "groupby": 20}
# Shares of native's rate.
_SHARE_TARGETS = {"nested": {"hello": 0.8, "groupby": 0.8}, _WITH_A_PACKAGE: {"groupby": 0.7}}

_SECONDS_TO_REFILL = {"hello": 0.7, "groupby": 1.2, "plot": 2.2}
_REFILL_FACTORS = {"docker": 1, "runsc": 2}  # these two time a container that is waiting
_CALLS_A_ROUND = {"native": 34, "nested": 12, _WITH_A_PACKAGE: 12, "sandlock fork": 6, BASELINE: 3, "runsc": 1}
_RATE_EVERY_ROUND = ("native", "nested", _WITH_A_PACKAGE, "sandlock fork", BASELINE)  # the others, in the middle one
_NO_RATE = ("one-shot", "docker with no pool")

Samples = dict[str, list[float]]


def measure(quick: bool = False) -> list[Figure]:
    return [
        replace(figure, name=f"{workload.name}: {figure.name}")
        for workload in workloads.standard().values()
        for figure in figures(workload.name, *_sample(workload, quick))
    ]


def _sample(workload: workloads.Workload, quick: bool) -> tuple[Samples, Samples]:
    rounds, seconds = (1, 0.2) if quick else (3, 2)
    times: Samples = defaultdict(list)
    rates: Samples = defaultdict(list)
    with contextlib.ExitStack() as stack:
        calls = _open_all(stack, workload)
        refill = {name: _SECONDS_TO_REFILL[workload.name] * _REFILL_FACTORS.get(name, 0) for name in calls}
        for turn in range(rounds):  # so that a machine that slows down slows all alike
            for name, call in calls.items():
                count = 1 if quick else _CALLS_A_ROUND.get(name, 2)
                times[name] += timing.paced(call, count, refill[name] or timing.PACE)
            for name, call in calls.items():
                if name in _RATE_EVERY_ROUND or (turn == rounds // 2 and name not in _NO_RATE):
                    rates[name].append(timing.sustained(call, seconds))
                    time.sleep(refill[name])  # its pool is still refilling
    return times, rates


def _open_all(stack: contextlib.ExitStack, workload: workloads.Workload) -> dict[str, RunOnce]:
    calls: dict[str, RunOnce] = {}

    def add(name: str, opened: AbstractContextManager[RunOnce]) -> None:
        with contextlib.ExitStack() as trying:
            (call := trying.enter_context(opened))()
            stack.enter_context(trying.pop_all())
        calls[name] = call

    add(BASELINE, contenders.docker_run(workload))
    add("native", contenders.reachbox("native", workload))
    ours: dict[str, Callable[[workloads.Workload], AbstractContextManager[RunOnce]]] = {
        _WITH_A_PACKAGE: lambda workload: contenders.reachbox("native", workload.with_a_package()),
        "nested": partial(contenders.reachbox, "nested"),
        "docker": partial(contenders.reachbox, "docker"),
        "docker with no pool": partial(contenders.reachbox, "docker", pool=0),
        "runsc": partial(contenders.reachbox, "docker", runtime="runsc"),
        "one-shot": contenders.reachbox_command,
    }
    if workload.name not in _SHARE_TARGETS[_WITH_A_PACKAGE]:
        del ours[_WITH_A_PACKAGE]
    for name, opener in (ours | {peer.name: peer.open for peer in PEERS}).items():
        if contenders.is_wanted(name):
            # A peer can fail in any way that it likes, but a wrong answer of ours stops the suite.
            with left_out_on(ReachboxError if name in ours else Exception, f"{name} on {workload.name}"):
                add(name, opener(workload))
    return calls


def figures(workload: str, times: Samples, rates: Samples) -> Iterator[Figure]:
    for samples, unit, how, targets, best in (
        (times, "ms", "a call every 150 ms", _LATENCY_TARGETS, min),
        (rates, "runs/s", "four callers", _RATE_TARGETS, max),
    ):
        of = {name: median(values) for name, values in samples.items()}
        waiting = "a container waiting" if unit == "ms" else how
        rows = [
            ("native", how, targets[workload], EVERY_LIMIT),
            (_WITH_A_PACKAGE, how, None, EVERY_LIMIT),
            ("nested", how, None, EVERY_LIMIT),
            ("docker", waiting, _WAITING_TARGETS.get(workload) if unit == "ms" else None, EVERY_LIMIT),
            ("docker with no pool", how, 1, EVERY_LIMIT),
            ("runsc", waiting, None, f"{EVERY_LIMIT}; gVisor's kernel"),
            ("one-shot", "`reachbox run`", 1, EVERY_LIMIT),
            *((peer.name, how, None, peer.isolation) for peer in PEERS),
        ]
        for name, label, target, note in rows:
            if name in of:
                yield replace(
                    Figure.against(f"{name}, {label}", of[name], unit, of[BASELINE], BASELINE, target), note=note
                )
        if products := [peer.name for peer in PEERS if peer.is_product and peer.name in of]:
            rival = best(products, key=of.__getitem__)
            yield Figure.against(f"native beside the fastest peer, {how}", of["native"], unit, of[rival], rival, 2)
    for name, shares in _SHARE_TARGETS.items():
        if name in rates:
            title, rate = f"{name}, as a share of native's rate", median(rates[name])
            yield Figure.share(title, rate, "runs/s", median(rates["native"]), "native", shares.get(workload))
    spread = percentile(times["native"], 0.99) / median(times["native"])
    yield Figure("native, p99 over the median", spread, "x", target="under 3x", met=spread < 3)
