"""What a server on loopback costs: a remote ``Runner`` beside a local one, and the command beside ``docker run``."""

import contextlib
import shutil
import sys
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median

from reachbox.benchmarks import contenders, servers, timing, workloads
from reachbox.benchmarks.contenders import BASELINE, RunOnce
from reachbox.benchmarks.figures import Figure, left_out_on
from reachbox.benchmarks.processes import LOOPBACK, REACHBOX, output
from reachbox.errors import Unavailable
from reachbox.sandbox.blocking import Runner

_ADDS, _TIMES = 0.25, 5


def measure(quick: bool = False) -> list[Figure]:
    groupby = workloads.standard()["groupby"]
    with servers.home(0) as home, home.serving() as server, contextlib.ExitStack() as stack:
        url = f"http://{LOOPBACK}:{server.port}"
        remote = stack.enter_context(Runner(server=url, key=server.key))
        remote.warm("bare", "standard", "pandas", "plot")  # which the server loads as it starts, and is not timed
        local = stack.enter_context(contenders.reachbox("native", groupby))
        here, there = _medians(quick, 15, local, partial(contenders.run_on, remote, groupby))
        name, target = "groupby: Runner with a server", f"adds under {_ADDS:.0%}"
        figures = [Figure(name, there, "ms", here, "Runner.run", target, there < here * (1 + _ADDS))]

        # An installed package has its bytecode, which a checkout may have been told not to write.
        env = {name: value for name, value in home.env.items() if name != "PYTHONDONTWRITEBYTECODE"}
        env |= {"PYTHONPYCACHEPREFIX": str(home.folder / "bytecode"), "REACHBOX_KEY": server.key}
        script = shutil.which("reachbox", path=Path(sys.executable).parent)
        words = [*([script] if script else REACHBOX), "run", "--server", url, "main.py"]
        words += [f"--file={name}" for name in groupby.files]
        folder = stack.enter_context(contenders.on_disk(groupby))

        def command() -> None:
            groupby.check(output("reachbox run", words, cwd=folder, env=env, input=""))

        name = "groupby: `reachbox run --server`"
        with left_out_on(Unavailable, BASELINE):
            ours, docker = _medians(quick, 3, command, stack.enter_context(contenders.docker_run(groupby)))
            return [*figures, Figure.against(name, ours, "ms", docker, BASELINE, _TIMES)]
        return [*figures, Figure(name, _medians(quick, 3, command)[0], "ms")]


def _medians(quick: bool, count: int, *calls: RunOnce) -> list[float]:
    measures = (partial(timing.paced, call, 1 if quick else count) for call in calls)
    return [median(chain(*times)) for times in timing.in_turn(1 if quick else 7, *measures, warm_up=1)]
