"""What the interfaces cost: a governed read beside a bare pass-through, and ``run_python`` beside ``Runner.run``."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from statistics import median
from typing import Any

from reachbox.benchmarks import contenders, orders, servers, timing, workloads
from reachbox.benchmarks.figures import Figure
from reachbox.benchmarks.interfaces import Mcp, Rest, data_of, mcp_call, printed
from reachbox.benchmarks.servers import Home, ServerProcess


def measure(quick: bool = False) -> list[Figure]:
    with servers.shop() as shop, servers.home(shop) as home, home.serving() as ours, servers.pass_through(shop) as bare:
        runs = _runs(home, ours, quick)  # first, since it waits until the server has prepared its sandbox
        return [_reads(ours, ServerProcess(bare), quick), *runs]


def _reads(ours: ServerProcess, bare: ServerProcess, quick: bool) -> Figure:
    rounds, seconds = (1, 0.3) if quick else (5, 2)
    rates = (partial(orders.rate, partial(Rest, server), orders.read, seconds) for server in (ours, bare))
    governed, plain = (median(rate for rate, _ in samples) for samples in timing.in_turn(rounds, *rates, warm_up=1))
    return Figure.against("a governed read over REST", governed, "calls/s", plain, "FastAPI and httpx", 0.7)


def _runs(home: Home, ours: ServerProcess, quick: bool) -> list[Figure]:
    groupby = workloads.standard()["groupby"]
    args = {"code": groupby.code}

    def check(envelope: Any) -> None:
        groupby.check(printed(data_of(envelope)))

    with contenders.reachbox("native", groupby) as direct, home.on_stdio() as ask, Rest(ours) as rest, Mcp(ours) as mcp:
        for name, data in groupby.files.items():
            rest.upload(name, data)
        interfaces: dict[str, Callable[[], None]] = {
            "REST": lambda: check(rest.envelope("run_python", args)),
            "MCP on stdio": lambda: check(ask(mcp_call("run_python", args))["result"]["structuredContent"]),
            "MCP on HTTP": lambda: check(mcp.envelope("run_python", args)),
        }
        calls = direct, *interfaces.values()
        for call in calls:
            timing.paced(call, 1 if quick else 15)
        rounds = timing.in_turn(1 if quick else 5, *(partial(timing.paced, call, 2 if quick else 15) for call in calls))
    base, *medians = (median(chain(*times)) for times in rounds)
    return [
        Figure(f"groupby: run_python over {name}", ms, "ms", base, "Runner.run", "adds under 25%", ms < base * 1.25)
        for name, ms in zip(interfaces, medians, strict=True)
    ]
