"""What a runner costs the host in memory."""

import threading
import time

import psutil

from reachbox.benchmarks import workloads
from reachbox.benchmarks.figures import Figure
from reachbox.sandbox.blocking import Runner
from reachbox.units import MIB


def measure(quick: bool = False) -> list[Figure]:
    flood = 16 if quick else 1024
    me = psutil.Process()
    others = set(me.children(recursive=True))
    with Runner("native") as runner:
        runner.warm()
        for workload in workloads.standard().values():
            runner.run(workload.code, files=workload.files)
        time.sleep(2)
        family = (me, *set(me.children(recursive=True)) - others)
        idle = sum(process.memory_full_info().pss for process in family) / MIB
        grown = _growth(me, runner, f"import os\nfor _ in range({flood}): os.write(1, bytes(2**20))") / MIB
    return [
        Figure("an idle native runner with every template (PSS)", idle, "MiB", target="under 350", met=idle < 350),
        Figure(f"host growth while a script prints {flood} MiB", grown, "MiB", target="under 20", met=grown < 20),
    ]


def _growth(process: psutil.Process, runner: Runner, code: str) -> int:
    before = peak = process.memory_info().rss
    running = threading.Thread(target=runner.run, args=(code,))
    running.start()
    while running.is_alive():
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.002)
    return int(peak - before)
