"""A whole sandbox through E2B's own SDK: create it, upload the table, run groupby and kill it."""

import contextlib
import statistics
from collections.abc import Iterator
from typing import Any

from reachbox.benchmarks import contenders, servers, timing, workloads
from reachbox.benchmarks.contenders import BASELINE, RunOnce
from reachbox.benchmarks.figures import Figure
from reachbox.benchmarks.processes import LOOPBACK, free_port
from reachbox.errors import Unavailable

_TARGET = 15  # times as fast as `docker run`


def measure(quick: bool = False) -> list[Figure]:
    workload, ours, theirs = workloads.standard()["groupby"], list[float](), list[float]()
    with contenders.docker_run(workload) as docker_run, _through_the_sdk(workload) as sandbox:
        docker_run()
        timing.paced(sandbox, 1 if quick else 10)  # until the pool has this kind of container waiting
        for _ in range(1 if quick else 3):  # so that a machine that slows down slows both alike
            theirs += timing.paced(docker_run, 1 if quick else 3)
            ours += timing.paced(sandbox, 2 if quick else 30)
    name = "groupby through E2B's SDK: create, upload, run_code and kill"
    return [Figure.against(name, statistics.median(ours), "ms", statistics.median(theirs), BASELINE, _TARGET)]


@contextlib.contextmanager
def _through_the_sdk(workload: workloads.Workload) -> Iterator[RunOnce]:
    try:
        from e2b_code_interpreter import Sandbox  # type: ignore[import-untyped]
    except ImportError:
        raise Unavailable("e2b-code-interpreter is not installed") from None

    def once() -> None:
        with Sandbox.create(**options) as sandbox:
            for name, data in workload.files.items():
                sandbox.files.write(name, data)
            execution = sandbox.run_code(workload.code)
        workload.check(str(execution.error or "".join(execution.logs.stdout)))

    port = free_port()
    with servers.home(0) as home, home.serving("--e2b-port", str(port)) as server:
        url = f"http://{LOOPBACK}:{port}"
        options: dict[str, Any] = {"api_key": server.key, "api_url": url, "sandbox_url": url, "debug": False}
        options["domain"] = f"{LOOPBACK}:{port}"
        yield once
