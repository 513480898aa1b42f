"""Calls in a workspace of 500 MB and 5,000 files, beside the same calls in one that holds only what they use."""

import asyncio
import time
from statistics import median
from typing import Any

from reachbox.benchmarks import large_workspaces
from reachbox.benchmarks.figures import Figure, left_out_on
from reachbox.benchmarks.interfaces import expect
from reachbox.benchmarks.large_workspaces import Bench
from reachbox.errors import Unavailable

BACKENDS = ("native", "nested")
_SIZE = 100_000
_PACE_S = 0.03  # time enough for the next container to be made
_USED = "used.txt"
_READ = f"print(len(open({_USED!r}).read()))"
_CHANGE = f"import os\nwith open({_USED!r}, 'r+') as file: print(file.write(os.urandom(4).hex()))"
# Each call's tool and arguments, and a field of its reply with the right value.
_CALLS: dict[str, tuple[str, dict[str, str], str, Any]] = {
    "touches nothing": ("run_python", {"code": "import json; print(1)"}, "stdout", "1\n"),
    "reads a file": ("run_python", {"code": _READ}, "stdout", f"{_SIZE}\n"),
    "changes a file": ("run_python", {"code": _CHANGE}, "files", [{"path": _USED, "size": _SIZE}]),
    "changes a file in a session": ("run_python", {"code": _CHANGE, "session": "s"}, "stdout", "8\n"),
    "is read_file": ("read_file", {"path": _USED}, "size", _SIZE),
}


def measure(quick: bool = False) -> list[Figure]:
    figures = []
    for backend in BACKENDS:
        with left_out_on(Unavailable, backend):
            figures += asyncio.run(_measure(backend, *((50, 2) if quick else (5000, 60))))
    return figures


async def _measure(backend: str, count: int, rounds: int) -> list[Figure]:
    layouts = {
        "in 50 folders": [f"part-{number % 50}/{number}.txt" for number in range(1, count)],
        "in one folder": [f"{number}.txt" for number in range(1, count)],
    }
    figures = []
    async with large_workspaces.opened(backend) as bench:
        for name, paths in {"small": [], **layouts}.items():
            await bench.fill(name, [_USED, *paths], _SIZE)
        await _ms(bench, "small", "touches nothing")
        for layout in layouts:
            where = f"{backend}, {count * _SIZE / 1e6:g} MB and {count:,} files {layout}"
            figures.append(Figure(f"{where}: the first call", await _ms(bench, layout, "touches nothing"), "ms"))
            await bench.require_mounted(layout)
            for call in _CALLS:
                small = "empty" if call == "touches nothing" else "small"
                samples = [[await _ms(bench, each, call) for each in (layout, small)] for _ in range(rounds + 1)]
                ours, base = map(median, zip(*samples[1:], strict=True))
                target = "under 2 times as long"
                figures.append(Figure(f"{where}: a call that {call}", ours, "ms", base, small, target, ours < 2 * base))
    return figures


async def _ms(bench: Bench, workspace: str, call: str) -> float:
    tool, args, field, right = _CALLS[call]
    await asyncio.sleep(_PACE_S)
    started = time.perf_counter()
    data = await bench.call(workspace, tool, **args)
    elapsed = time.perf_counter() - started
    expect(data[field], right)
    return elapsed * 1e3
