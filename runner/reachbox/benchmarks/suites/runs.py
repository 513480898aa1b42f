"""Latency and throughput of both backends beside ``docker run`` and other sandboxes, interleaved in one run."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from reachbox.benchmarks import contenders, timing, workloads
from reachbox.benchmarks.contenders import PEERS, RunOnce
from reachbox.benchmarks.figures import Figure, left_out_on
from reachbox.sandbox.sizing.trials import percentile

BASELINE = "docker run"
EVERY_LIMIT = "new each call; every limit"

# Times as fast as `docker run`.
_LATENCY_TARGETS = {"hello": 100, "groupby": 35, "plot": 14}
_RATE_TARGETS = {"hello": 30, "groupby": 23, "plot": 12}
_WAITING_TARGETS = {"hello": 20, "groupby": 20}
_SECONDS_TO_REFILL = {"hello": 0.7, "groupby": 1.2, "plot": 2.2}

Samples = dict[str, list[float]]


def measure(quick: bool = False) -> list[Figure]:
    return [
        replace(figure, name=f"{workload.name}: {figure.name}")
        for workload in workloads.standard().values()
        for figure in _figures(workload.name, *_sample(workload, quick))
    ]


def _sample(workload: workloads.Workload, quick: bool) -> tuple[Samples, Samples]:
    rounds, few, many, seconds = (1, 1, 3, 0.2) if quick else (3, 3, 34, 2)
    times: Samples = defaultdict(list)
    rates: Samples = defaultdict(list)
    with contextlib.ExitStack() as stack:
        calls = _open_all(stack, workload)
        for _ in range(rounds):  # so that a machine that slows down slows all alike
            for name, call in calls.items():
                pace = _SECONDS_TO_REFILL[workload.name] if name == "docker" else timing.PACE
                times[name] += timing.paced(call, many if name == "native" else few, pace)
            for name, call in calls.items():
                if name not in ("one-shot", "docker with no pool"):
                    rates[name].append(timing.sustained(call, seconds))
                    time.sleep(_SECONDS_TO_REFILL[workload.name] * (name == "docker"))  # its pool is still refilling
    return times, rates


def _open_all(stack: contextlib.ExitStack, workload: workloads.Workload) -> dict[str, RunOnce]:
    calls = {
        "docker": stack.enter_context(contenders.reachbox("docker", workload)),
        "docker with no pool": stack.enter_context(contenders.reachbox("docker", workload, pool=0)),
        BASELINE: stack.enter_context(contenders.docker_run(workload)),
        "one-shot": stack.enter_context(contenders.reachbox_command(workload)),
        "native": stack.enter_context(contenders.reachbox("native", workload)),
    }
    for call in calls.values():
        call()
    for peer in PEERS:
        with left_out_on(Exception, f"{peer.name} on {workload.name}"):  # a peer can fail in any way that it likes
            (call := stack.enter_context(peer.open(workload)))()
            calls[peer.name] = call
    return calls


def _figures(workload: str, times: Samples, rates: Samples) -> Iterator[Figure]:
    for samples, unit, how, targets, best in (
        (times, "ms", "a call every 150 ms", _LATENCY_TARGETS, min),
        (rates, "runs/s", "four callers", _RATE_TARGETS, max),
    ):
        of = {name: median(values) for name, values in samples.items()}
        rows = [
            ("native", how, targets[workload], EVERY_LIMIT),
            ("docker", "a container waiting", _WAITING_TARGETS.get(workload), EVERY_LIMIT)
            if unit == "ms"
            else ("docker", how, None, EVERY_LIMIT),
            ("docker with no pool", how, 1, EVERY_LIMIT),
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
    spread = percentile(times["native"], 0.99) / median(times["native"])
    yield Figure("native, p99 over the median", spread, "x", target="under 3x", met=spread < 3)
