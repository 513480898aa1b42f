"""``inspect_table`` over MCP, beside a script that reads the same file with pandas, and on a file too large to read."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from reachbox.benchmarks import servers, timing
from reachbox.benchmarks.figures import Figure
from reachbox.benchmarks.interfaces import Mcp, expect, printed
from reachbox.config.limits import Limits
from reachbox.sandbox.blocking import Runner

_COLUMNS = ["order", "day", "region", "product", "units", "price"]
_TYPES_AND_ROWS = "import pandas as pd\ntable = pd.{reading}\ntable.dtypes, table.head()\nprint(len(table))"
# Each file, the rows that make a megabyte of it, and how pandas writes and reads it.
_FILES = {
    "orders.csv": (23_000, "to_csv({!r}, index=False)", "read_csv({!r})"),
    "orders.jsonl": (9_600, "to_json({!r}, orient='records', lines=True)", "read_json({!r}, lines=True)"),
    "orders.xlsx": (27_000, "to_excel({!r}, index=False)", "read_excel({!r}, engine='calamine')"),
}
_ORDERS = """
import numpy as np, pandas as pd

chance, rows = np.random.default_rng(0), {rows}
cells = (
    np.arange(rows),
    (np.datetime64("2020-01-01") + chance.integers(2000, size=rows)).astype(str),
    chance.choice(["north", "south", "east", "west"], rows),
    np.char.add("part ", chance.integers(5000, size=rows).astype(str)),
    chance.integers(1, 500, rows),
    chance.integers(100, 100_000, rows) / 100,
)
pd.DataFrame(dict(zip({columns}, cells))).{writing}
"""


def measure(quick: bool = False) -> list[Figure]:
    megabytes, rounds = (0.1, 1) if quick else (10, 7)
    with tempfile.TemporaryDirectory() as name, servers.shop() as shop, servers.home(shop) as home:
        (data := Path(name)).chmod(0o755)
        counts = _write_files(data, megabytes)
        with home.serving("--data", name) as server, Mcp(server) as mcp:

            def inspect(file: str) -> None:
                table = mcp.call("inspect_table", path=f"/data/{file}")
                expect([column["name"] for column in table["columns"]], _COLUMNS)
                expect([row[0] for row in table["sample"][:3]], [0, 1, 2])

            def read(file: str) -> None:
                code = _TYPES_AND_ROWS.format(reading=_FILES[file][2].format(f"/data/{file}"))
                expect(printed(mcp.call("run_python", code=code)), str(counts[file]))

            calls = [partial(call, file) for file in _FILES for call in (inspect, read)]
            calls.append(partial(inspect, "large.csv"))
            samples = timing.in_turn(rounds, *(partial(timing.paced, call, 1) for call in calls), warm_up=1)
    *times, large = (median(ms for (ms,) in each) for each in samples)
    size = f"{megabytes:g} MB"
    figures = [
        Figure(f"inspect_table on {size} of {Path(file).suffix[1:]}", ours, "ms", whole, "pandas in run_python")
        for file, ours, whole in zip(_FILES, times[::2], times[1::2], strict=True)
    ]
    label = f"inspect_table on {megabytes * 100:,g} MB of csv"
    return [*figures, Figure(label, large, "ms", times[0], size, "under 2 times as long", large < 2 * times[0])]


def _write_files(folder: Path, megabytes: float) -> dict[str, int]:
    """The number of rows in each. ``large.csv`` has those of ``orders.csv`` a hundred times."""
    counts = {file: int(rows * megabytes) for file, (rows, _, _) in _FILES.items()}
    with Runner("native", limits=Limits(memory="2g", tmp="512m", timeout=300)) as runner:
        for file, rows in counts.items():
            code = _ORDERS.format(rows=rows, columns=_COLUMNS, writing=_FILES[file][1].format(file))
            printed(vars(result := runner.run(code)))
            (folder / file).write_bytes(result.files[file])
    header, _, body = (folder / "orders.csv").read_bytes().partition(b"\n")
    with (folder / "large.csv").open("wb") as large:
        large.writelines([header + b"\n", *[body] * 100])
    for path in folder.iterdir():
        path.chmod(0o644)
    return counts
