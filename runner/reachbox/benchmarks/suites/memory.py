"""What a runner costs the host in memory."""

import random
import time
from collections.abc import Sequence
from functools import partial

from reachbox.benchmarks import contenders, everyday, timing, workloads
from reachbox.benchmarks.figures import Figure
from reachbox.benchmarks.footprint import Footprint
from reachbox.benchmarks.processes import peak_growth
from reachbox.benchmarks.workloads import Workload
from reachbox.sandbox.blocking import Runner
from reachbox.units import MIB


def measure(quick: bool = False) -> list[Figure]:
    flood, passes, seconds_to_settle = (16, 1, 0.5) if quick else (1024, 3, 3)
    standard = workloads.standard()
    scripts = [script for name in everyday.SETS for script in everyday.scripts(name)[: 1 if quick else None]] * passes
    random.Random(0).shuffle(scripts)

    def play(traffic: Sequence[Workload]) -> None:
        timing.paced_each([partial(contenders.printed_by, runner, workload) for workload in traffic])
        time.sleep(seconds_to_settle)

    footprint = Footprint("native")
    with Runner("native") as runner:
        play([standard["hello"]] * 3 * passes)
        hello = footprint.figure("an idle native runner that has only run hello")
        runner.warm()
        play([*standard.values()])
        warmed = footprint.figure("an idle native runner after warm()", 350)
        with peak_growth() as grown:
            runner.run(f"import os\nfor _ in range({flood}): os.write(1, bytes(2**20))")
    with Runner("native") as runner:
        play(scripts)
        mixed = footprint.against_budget("an idle native runner after mixed everyday scripts")
    return [
        hello,
        warmed,
        mixed,
        Figure.under(f"host growth while a script prints {flood} MiB", grown() / MIB, "MiB", 20),
    ]
