"""Latency and throughput of both backends, as ratios to ``docker run`` in the same run."""

import contextlib
from collections import defaultdict
from statistics import median

from reachbox.bench import contenders, timing, workloads
from reachbox.bench.figures import Figure

# Times as fast as `docker run`.
_LATENCY_TARGETS = {"hello": 100, "groupby": 35, "plot": 14}
_RATE_TARGETS = {"hello": 30, "groupby": 23, "plot": 12}
_WAITING_TARGETS = {"hello": 20, "groupby": 20}
_SECONDS_TO_REFILL = {"hello": 0.7, "groupby": 1.2, "plot": 2.2}


def measure(quick: bool = False) -> list[Figure]:
    return [figure for workload in workloads.standard().values() for figure in _compare(workload, quick)]


def _compare(workload: workloads.Workload, quick: bool) -> list[Figure]:
    name = workload.name
    rounds, seconds = (1, 0.3) if quick else (3, 3)
    times: dict[str, list[float]] = defaultdict(list)
    rates: dict[str, list[float]] = defaultdict(list)
    with contextlib.ExitStack() as stack:
        baseline = stack.enter_context(contenders.docker_run(workload))
        native = stack.enter_context(contenders.reachbox("native", workload))
        docker = stack.enter_context(contenders.reachbox("docker", workload))
        one_shot = stack.enter_context(contenders.reachbox_command(workload))
        for call in (native, docker, baseline, one_shot):
            call()
        for _ in range(rounds):  # interleaved, so that a machine that slows down slows all alike
            times["docker"] += timing.paced(docker, 1 if quick else 3, _SECONDS_TO_REFILL[name])
            times["baseline"] += timing.paced(baseline, 1 if quick else 4)
            times["one-shot"] += timing.paced(one_shot, 1 if quick else 4)
            times["native"] += timing.paced(native, 3 if quick else 34)
            for contender, call in (("native", native), ("baseline", baseline), ("docker", docker)):
                rates[contender].append(timing.sustained(call, seconds))

    def latency(label: str, contender: str, target: int | None) -> Figure:
        ours, theirs = median(times[contender]), median(times["baseline"])
        return Figure.against(f"{name}: {label}", ours, "ms", theirs, "docker run", target)

    def rate(label: str, contender: str, target: int) -> Figure:
        ours, theirs = median(rates[contender]), median(rates["baseline"])
        return Figure.against(f"{name}: {label}", ours, "runs/s", theirs, "docker run", target)

    spread = timing.percentile(times["native"], 0.99) / median(times["native"])
    return [
        latency("native, a call every 150 ms", "native", _LATENCY_TARGETS[name]),
        Figure(f"{name}: native, p99 over the median", spread, "x", target="under 3x", met=spread < 3),
        rate("native, four callers", "native", _RATE_TARGETS[name]),
        latency("docker backend, a container waiting", "docker", _WAITING_TARGETS.get(name)),
        rate("docker backend, four callers", "docker", 1),
        latency("one-shot `reachbox run`", "one-shot", 1),
    ]
