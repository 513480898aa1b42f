"""A small session's fork, and a snapshot of a 1 GB DataFrame: taking it, starting from it, and twenty branches."""

import contextlib
import os
import random
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from reachbox.benchmarks import contenders, timing, workloads
from reachbox.benchmarks.figures import Figure, left_out_on
from reachbox.benchmarks.footprint import Footprint
from reachbox.benchmarks.interfaces import expect, printed
from reachbox.benchmarks.processes import peak_growth
from reachbox.benchmarks.suites.snapshots.table import EVERY_PAGE, LAST_ROW, READ, OrderFiles
from reachbox.config.limits import Limits
from reachbox.config.settings import Settings
from reachbox.errors import Unavailable
from reachbox.sandbox.blocking import Runner, Snapshot
from reachbox.sandbox.result import Result
from reachbox.units import MIB

BACKENDS = ("native", "nested")


def measure(quick: bool = False) -> list[Figure]:
    megabytes, rounds, branches = (4, 1, 2) if quick else (1000, 30, 20)
    figures = []
    with tempfile.TemporaryDirectory() as name:
        (data := Path(name, "data")).mkdir(0o755)
        orders, storage = OrderFiles(data, megabytes), Path(name, "storage")
        settings = replace(Settings.load(), database_url=f"sqlite:///{storage}/db", storage_url=f"{storage}/blobs")
        for backend in BACKENDS:
            with left_out_on(Unavailable, backend):
                footprint = Footprint(backend)
                with Runner(backend, data=data, config=settings) as runner:
                    found = [_fork(runner, rounds), *_large(runner, orders, megabytes, rounds, branches, footprint)]
                figures += [replace(figure, name=f"{backend}: {figure.name}") for figure in found]
    return figures


def _fork(runner: Runner, rounds: int) -> Figure:
    def fork() -> float:
        session.run("pass")  # or this fork would share the last one's copy
        time.sleep(timing.PACE)
        started = time.perf_counter()
        with session.fork() as branch:
            result = branch.run(groupby.code.splitlines()[-1])
            elapsed = time.perf_counter() - started
        groupby.check(result.stdout)
        return elapsed * 1e3

    groupby = workloads.standard()["groupby"]
    with runner.session() as session:
        groupby.check(session.run(groupby.code, files=groupby.files).stdout)
        run = partial(_paced, partial(contenders.run_on, runner, groupby))
        ours, base = map(median, timing.in_turn(rounds, fork, run, warm_up=min(rounds, 10)))
    return _within("forking a small pandas session and running a cell", ours, "ms", base, "a groupby run", 3)


def _large(
    runner: Runner, orders: OrderFiles, megabytes: int, rounds: int, branches: int, footprint: Footprint
) -> list[Figure]:
    def start(name: str) -> None:
        _check(runner.run(LAST_ROW, snapshot=taken[name], limits=runner.limits), orders.last_row[name])

    def read(name: str) -> None:
        _check(session.run(READ.format(name) + LAST_ROW), orders.last_row[name])

    def take() -> tuple[float, float]:
        taken.pop("large").delete()
        with peak_growth() as grown:
            return timing.ms(lambda: taken.update(large=session.snapshot())), grown() / MIB

    size, few, taken = f"{megabytes:,} MB", min(rounds, 5), dict[str, Snapshot]()
    roomy = Limits(memory=512 * MIB + 6 * megabytes * MIB, timeout=600)
    with runner.session(limits=roomy) as session:
        session.run("import pandas")
        for name in "small", "large":
            reading = timing.ms(partial(read, name))
            taken[name] = session.snapshot()
        write = partial(_plain_write, Path(runner.settings.storage_url or "", "plain"), taken["large"].size)
        takes, writes = timing.in_turn(few, take, write)
    first = _paced(partial(start, "large"))
    starts = (partial(_paced, partial(start, name)) for name in ("large", "small"))
    large, small = map(median, timing.in_turn(rounds, *starts, warm_up=few))
    cached, synced = map(median, zip(*writes, strict=True))
    taking = _within(
        f"taking a snapshot of {size}", median(ms for ms, _ in takes), "ms", synced, "a plain write and fsync", 2
    )
    figures = [
        _within(f"a run from a snapshot of {size}", large, "ms", small, "from 1 MB", 3),
        Figure.against(f"a run from a snapshot of {size}, against its CSV", large, "ms", reading, "read_csv", 100),
        Figure(f"the first run from a new snapshot of {size}", first, "ms"),
        replace(taking, note=f"{taken['large'].size / 1e6:,.0f} MB stored; the write alone took {cached:,.0f} ms"),
        Figure("host growth while it is taken", max(growth for _, growth in takes), "MiB"),
    ]
    with left_out_on(Unavailable, "the memory of branches"):
        one, many = _memory(runner, taken["large"], orders, branches, footprint)
        figures.append(_within(f"{branches} branches that have each read all {size}", many, "MiB", one, "one", 1.3))
    for snapshot in taken.values():
        snapshot.delete()
    return figures


def _memory(
    runner: Runner, snapshot: Snapshot, orders: OrderFiles, branches: int, footprint: Footprint
) -> tuple[float, float]:
    """What one open session adds to the runner's PSS, and what all of them do.

    Pages that have left the page cache count against whoever reads them back, so the first has room for them all.
    """

    def settled() -> float:
        time.sleep(branches * timing.PACE)  # for ended containers to go, and the pool to refill
        return footprint.figure("").value

    idle, added = settled(), []
    with contextlib.ExitStack() as stack:
        for count, room in (1, snapshot.size), (branches - 1, 0):
            limits = replace(runner.limits, memory=int(runner.limits.memory) + room)
            for _ in range(count):
                session = stack.enter_context(runner.session(snapshot=snapshot, limits=limits))
                _check(session.run(EVERY_PAGE), orders.totals)
            added.append(max(settled() - idle, 0))
    return added[0], added[1]


def _plain_write(path: Path, size: int) -> tuple[float, float]:
    """Milliseconds until the bytes are written, and until they are on the disk, as a snapshot's are."""
    data = memoryview(random.Random(0).randbytes(MIB) * (size // MIB + 1))[:size]
    with path.open("wb") as file:
        written = timing.ms(partial(file.write, data)) + timing.ms(file.flush)
        synced = written + timing.ms(lambda: os.fsync(file.fileno()))
    path.unlink()
    return written, synced


def _paced(call: contenders.RunOnce) -> float:
    time.sleep(timing.PACE)
    return timing.ms(call)


def _check(result: Result, answer: str) -> None:
    expect(printed(vars(result)), answer)


def _within(name: str, value: float, unit: str, baseline: float, whose: str, times: float) -> Figure:
    return Figure(name, value, unit, baseline, whose, f"under {times:g} times as much", value < times * baseline)
