"""What one subject's floods of runs, jobs and unread streams cost another, on one server and through Celery."""

import contextlib
import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from statistics import median, quantiles

import psutil

from reachbox.benchmarks import servers, services, timing, workloads
from reachbox.benchmarks.figures import Figure, left_out_on
from reachbox.benchmarks.interfaces import Rest, expect
from reachbox.benchmarks.processes import LOOPBACK, peak_growth
from reachbox.benchmarks.servers import Home, ServerProcess
from reachbox.benchmarks.suites.fairness import flood
from reachbox.benchmarks.workloads import Workload
from reachbox.errors import Unavailable
from reachbox.units import MIB

SLOTS = 2 * (psutil.cpu_count() or 1)
FLOOD = 300  # callers, which is more than the slots and the queue hold
AT_ONCE_MS, MOST_GROWTH_MIB = 500, 200
_PACE = 0.05
_LONG = {"code": "import time; time.sleep(25)"}
_ENDLESS = {"code": "while True: print('x' * 60_000)"}


def measure(quick: bool = False) -> list[Figure]:
    samples, callers = (3, 8) if quick else (200, FLOOD)
    hello, groupby = (workloads.standard()[name] for name in ("hello", "groupby"))
    with servers.home(0) as home, home.serving() as flooder, Rest(_other(home, flooder)) as other:
        figures = _short_runs(flooder, other, hello, samples, callers)
        if not quick:
            figures += _short_runs(flooder, other, groupby, samples, callers)
        figures += _long_runs(flooder, other, "", samples)
        figures += _unread_streams(flooder, other, samples)
    if not quick:
        with left_out_on(Unavailable, "Celery"), services.backbone() as backbone, servers.home(0) as home:
            home.env.update(backbone.variables, REACHBOX_RUNS="workers", REACHBOX_STORAGE_URL=f"{home.folder}/blobs")
            worker = services.ClusterNode("worker", home.folder, home.env)
            with worker, home.serving() as flooder, Rest(_other(home, flooder)) as other:
                figures += _short_runs(flooder, other, groupby, samples, callers, ", through Celery")
                figures += _long_runs(flooder, other, ", through Celery", samples)
    return figures


def _other(home: Home, server: ServerProcess) -> ServerProcess:
    return replace(server, key=home.command("keys", "create", "other", "--scope", "sandbox:run").strip())


def _short_runs(
    flooder: ServerProcess, other: Rest, workload: Workload, samples: int, callers: int, where: str = ""
) -> list[Figure]:
    def health() -> None:
        expect(other.exchange("GET", "/healthz"), b'{"status":"ok"}')

    run = partial(flood.run, other, workload)
    timing.paced(run, max(1, samples // 5), _PACE)  # until its template is made
    alone = timing.paced(run, samples, _PACE)
    with peak_growth(flooder.pid) as grown, flood.flooding(flooder, workload, callers) as done:
        began, before = time.perf_counter(), done()
        beside = timing.paced(run, samples, _PACE)
        rate = (done() - before) / (time.perf_counter() - began)
        waits = timing.paced(health, samples, _PACE / 5)
        growth = grown() / MIB
    load = f"a flood of {workload.name}{where}"
    figure = Figure.under(f"another's p99 beside {load}", _p99(beside), "ms", round(3 * _p99(alone) + median(alone), 1))
    note = f"alone {_p99(alone):.1f}; medians {median(beside):.1f} and {median(alone):.1f}; the flood got {rate:.0f}/s"
    return [
        replace(figure, note=note),
        Figure.under(f"server above idle in {load}", growth, "MiB", MOST_GROWTH_MIB),
        Figure.under(f"slowest /healthz in {load}", max(waits), "ms", AT_ONCE_MS),
    ]


def _long_runs(flooder: ServerProcess, other: Rest, where: str, samples: int) -> list[Figure]:
    def job() -> None:
        path = f"/v1/jobs/{other.post('/v1/runs', {'code': 'print(1)', 'async': True})['data']['job_id']}"
        while (reply := json.loads(other.exchange("GET", path)))["status"] == "pending":
            time.sleep(0.005)
        expect(reply["data"]["stdout"], "1\n")

    with Rest(flooder) as own:
        own.call("list_files")
        ids = [own.post("/v1/runs", _LONG | {"async": True})["data"]["job_id"] for _ in range(4 * SLOTS)]
        time.sleep(1)
        calls = {
            "another's run": lambda: expect(other.run("print(1)"), "1"),
            "another's job": job,
            "its own file tool": lambda: own.call("list_files"),
        }
        figures = [_slowest(f"{name} beside long runs{where}", call, samples) for name, call in calls.items()]
        for job_id in reversed(ids):
            own.exchange("DELETE", f"/v1/jobs/{job_id}")
    return figures


def _unread_streams(flooder: ServerProcess, other: Rest, samples: int) -> list[Figure]:
    headers = {"authorization": f"Bearer {flooder.key}", "content-type": "application/json"}
    with contextlib.ExitStack() as stack:
        for _ in range(SLOTS):
            stream = stack.enter_context(contextlib.closing(HTTPConnection(LOOPBACK, flooder.port)))
            stream.request("POST", "/v1/runs", json.dumps(_ENDLESS | {"stream": True}), headers)
            stack.enter_context(stream.getresponse()).read(1)
        time.sleep(0.5)
        return [_slowest("another's run beside unread streams", lambda: expect(other.run("print(1)"), "1"), samples)]


def _slowest(name: str, call: Callable[[], object], samples: int) -> Figure:
    return Figure.under(f"{name}, slowest", max(timing.paced(call, min(samples, 20), _PACE)), "ms", AT_ONCE_MS)


def _p99(samples: list[float]) -> float:
    return quantiles(samples, n=100, method="inclusive")[-1]
