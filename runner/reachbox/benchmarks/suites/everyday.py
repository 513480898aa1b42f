"""Everyday scripts in mixed order, through one runner at an agent's pace, beside ``docker run`` and sandlock."""

import contextlib
import json
import os
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import geometric_mean, median

from reachbox.benchmarks import contenders, everyday, peers, timing
from reachbox.benchmarks.contenders import BASELINE, RunAny
from reachbox.benchmarks.figures import Figure, left_out_on
from reachbox.benchmarks.footprint import Footprint
from reachbox.benchmarks.workloads import Workload
from reachbox.errors import BadRequest, ReachboxError, Unavailable
from reachbox.sandbox.blocking import Runner

BACKENDS = ("native", "nested")
WORK_ALONE = "the work alone"
_ONE_CALLER, _OWN_CALLERS = "sandlock fork, one caller", "sandlock fork, a caller each"
# Times as fast as `docker run`.
_MEAN_TARGET, _WORST_TARGET = 40, 15
_SECONDS_TO_SETTLE = 1

# Appended to a script, whose text is also the run's input.
_RUN_AGAIN = """
def _run_again():
    import contextlib, io, json, sys, time
    code, samples = compile(sys.stdin.read(), "main.py", "exec"), []
    for _ in range(3):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            started = time.perf_counter()
            exec(code, {"__name__": "__main__"})
        samples.append([(time.perf_counter() - started) * 1e3, printed.getvalue()])
    print("\\n" + json.dumps(samples))
_run_again()
"""

Sets = Mapping[str, Sequence[Workload]]
Times = Mapping[str, Mapping[str, Sequence[float]]]  # milliseconds, by contender and then by script


def measure(quick: bool = False) -> list[Figure]:
    only = os.environ.get("REACHBOX_BENCH_EVERYDAY")
    if only and only not in everyday.SETS:
        raise BadRequest(f"REACHBOX_BENCH_EVERYDAY must be {' or '.join(everyday.SETS)}, not {only!r}")
    sets = {name: everyday.workloads(name, 1 if quick else None) for name in ([only] if only else everyday.SETS)}
    trial = _Measurement(sets, rounds=1 if quick else 3, passes=1 if quick else 2)
    with contextlib.ExitStack() as stack:
        for backend in filter(contenders.is_wanted, BACKENDS):
            with left_out_on(ReachboxError, f"everyday scripts on {backend}"):
                trial.open(stack, backend)
        if not trial.runners:
            raise Unavailable(f"it needs the backend {' or '.join(BACKENDS)}")
        trial.take_turns()
        memory = [*trial.memory()]
        trial.time_the_work_alone()
    return [*figures(sets, trial.times), *memory]


class _Measurement:
    def __init__(self, sets: Sets, rounds: int, passes: int) -> None:
        self._sets, self._rounds, self._passes = sets, rounds, passes
        self._scripts = [script for scripts in sets.values() for script in scripts]
        self._chance = random.Random(0)
        self._footprints: dict[str, Footprint] = {}
        self.runners: dict[str, Runner] = {}
        self.times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def open(self, stack: contextlib.ExitStack, backend: str) -> None:
        """A new runner meets the sets one after the other, so it has run only the tuned when the held-back come."""
        self._footprints[backend] = Footprint(backend)
        (runner := stack.enter_context(Runner(backend))).run("pass")
        run = partial(contenders.run_on, runner)
        for scripts in self._sets.values():
            self._time(_first_time(backend), run, scripts)
            timing.paced_each([partial(run, script) for script in self._mixed(scripts)])
        self.runners[backend] = runner

    def take_turns(self) -> None:
        """In rounds, so that a machine that slows down slows all alike."""
        with contextlib.ExitStack() as stack:
            docker = {script.name: stack.enter_context(contenders.docker_run(script)) for script in self._scripts}
            forked = None
            if contenders.is_wanted("sandlock fork"):
                with left_out_on(Unavailable, "sandlock fork on everyday scripts"):
                    forked = stack.enter_context(peers.sandlock_caller(self._scripts))
            for turn in range(self._rounds):
                self._time(BASELINE, lambda script: docker[script.name](), self._scripts)
                for backend, runner in self.runners.items():
                    self._time(backend, partial(contenders.run_on, runner), self._scripts * self._passes)
                    time.sleep(_SECONDS_TO_SETTLE)  # or what it does in the background would slow the next
                if forked:
                    self._time_sandlock(forked, self._scripts[turn :: self._rounds])

    def memory(self) -> Iterator[Figure]:
        for backend in self.runners:
            with left_out_on(Unavailable, f"the memory of {backend}"):
                yield self._footprints[backend].against_budget(f"everyday: {backend}, memory at the end")

    def time_the_work_alone(self) -> None:
        runner = next(iter(self.runners.values()))
        for script in self._scripts:
            stdout = contenders.printed_by(runner, replace(script, code=script.code + _RUN_AGAIN), stdin=script.code)
            for ms, printed in json.loads(stdout.splitlines()[-1]):
                script.check(printed)
                self.times[WORK_ALONE][script.name].append(ms)

    def _time_sandlock(self, forked: RunAny, with_own_caller: Sequence[Workload]) -> None:
        with left_out_on(Exception, f"a round of {_ONE_CALLER}"):  # a peer can fail in any way that it likes
            self._time(_ONE_CALLER, forked, self._scripts)
        for script in with_own_caller:
            with left_out_on(Exception, f"{_OWN_CALLERS} on {script.name}"), peers.sandlock_caller([script]) as run:
                self._time(_OWN_CALLERS, run, [script] * self._rounds)

    def _time(self, contender: str, run: RunAny, scripts: Sequence[Workload]) -> None:
        mixed = self._mixed(scripts)
        for script, ms in zip(mixed, timing.paced_each([partial(run, script) for script in mixed]), strict=True):
            self.times[contender][script.name].append(ms)

    def _mixed(self, scripts: Sequence[Workload]) -> list[Workload]:
        return self._chance.sample(scripts, len(scripts))


def _first_time(backend: str) -> str:
    return f"{backend}, first time"


def figures(sets: Sets, times: Times) -> Iterator[Figure]:
    groups = {name.replace("_", "-"): [script.name for script in scripts] for name, scripts in sets.items()}
    everything = [name for names in groups.values() for name in names]
    if len(groups) > 1:
        groups["all"] = everything
    of = {contender: {name: median(ms) for name, ms in each.items()} for contender, each in times.items()}
    for contender in (*BACKENDS, *map(_first_time, BACKENDS), WORK_ALONE, _ONE_CALLER, _OWN_CALLERS):
        for group, names in groups.items():
            if set(names) <= of.get(contender, {}).keys():  # a mean of only some would not compare
                yield from _summary(f"everyday, {group}: {contender}", of[contender], of[BASELINE], names, contender)
    ours = next(backend for backend in BACKENDS if backend in of)
    beside = {_first_time(ours): "first time", "nested": "nested", WORK_ALONE: "work", _OWN_CALLERS: "sandlock"}
    beside.pop(ours, None)
    for name in everything:
        others = (f"{word} {of[other][name]:.1f}" for other, word in beside.items() if name in of.get(other, {}))
        figure = Figure.against(f"everyday, {name}: {ours}", of[ours][name], "ms", of[BASELINE][name], BASELINE, None)
        yield replace(figure, note="; ".join(others))


def _summary(
    title: str, ms: Mapping[str, float], baseline: Mapping[str, float], names: Sequence[str], contender: str
) -> Iterator[Figure]:
    mean_target, worst_target = (_MEAN_TARGET, _WORST_TARGET) if contender in BACKENDS else (None, None)
    mean, baseline_mean = (geometric_mean([each[name] for name in names]) for each in (ms, baseline))
    yield Figure.against(f"{title}, geometric mean", mean, "ms", baseline_mean, BASELINE, mean_target)
    worst = min(names, key=lambda name: baseline[name] / ms[name])
    figure = Figure.against(f"{title}, worst", ms[worst], "ms", baseline[worst], BASELINE, worst_target)
    yield replace(figure, note=worst)
