"""What the doors cost: a governed read beside a bare pass-through, and ``run_python`` beside ``Runner.run``."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from reachbox.benchmarks import contenders, orders, servers, timing, workloads
from reachbox.benchmarks.figures import Figure
from reachbox.benchmarks.interfaces import Mcp, Rest, data_of, mcp_call, printed
from reachbox.benchmarks.servers import Home, ServerProcess


def measure(quick: bool = False) -> list[Figure]:
    with (
        servers.shop() as shop,
        servers.home(shop) as home,
        home.serving() as ours,
        servers.pass_through(shop) as bare,
    ):
        runs = _runs(home, ours, quick)  # first, since it waits until the server has prepared its sandbox
        return [_reads(ours, ServerProcess(bare), quick), *runs]


def _reads(ours: ServerProcess, bare: ServerProcess, quick: bool) -> Figure:
    rounds, seconds = (1, 0.3) if quick else (5, 2)
    _, *rates = [
        [orders.rate(partial(Rest, server), orders.read, seconds)[0] for server in (ours, bare)]
        for _ in range(rounds + 1)
    ]
    governed, plain = map(median, zip(*rates, strict=True))
    return Figure.against("a governed read over REST", governed, "calls/s", plain, "FastAPI and httpx", 0.7)


def _runs(home: Home, ours: ServerProcess, quick: bool) -> list[Figure]:
    job = workloads.standard()["groupby"]
    args = {"code": job.code}

    def check(envelope: Any) -> None:
        job.check(printed(data_of(envelope)))

    times: dict[str, list[float]] = defaultdict(list)
    with (
        contenders.reachbox("native", job) as direct,
        home.on_stdio() as ask,
        contextlib.closing(Rest(ours)) as rest,
        contextlib.closing(Mcp(ours)) as mcp,
    ):
        for name, data in job.files.items():
            rest.upload(name, data)
        doors: dict[str, Callable[[], None]] = {
            "REST": lambda: check(rest.envelope("run_python", args)),
            "MCP on stdio": lambda: check(ask(mcp_call("run_python", args))["result"]["structuredContent"]),
            "MCP on HTTP": lambda: check(mcp.envelope("run_python", args)),
        }
        for call in (direct, *doors.values()):
            timing.paced(call, 1 if quick else 15)
        for _ in range(1 if quick else 5):  # interleaved, so that a machine that slows down slows all alike
            for door, call in {"": direct, **doors}.items():
                times[door] += timing.paced(call, 2 if quick else 15)
    base = median(times[""])
    return [
        Figure(f"groupby: run_python over {door}", ms, "ms", base, "Runner.run", "adds under 25%", ms < base * 1.25)
        for door, ms in ((door, median(times[door])) for door in doors)
    ]
