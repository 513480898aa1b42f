"""The features that are timed. A case readies one call through a door, untimed, and that call checks its answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from reachbox.benchmarks import orders, servers
from reachbox.benchmarks.interfaces import Interface, Rest, expect, printed
from reachbox.benchmarks.suites.wide.local import Cli

KB, MB = 10**3, 10**6
_ROW = "north,123\n"
_TOTAL = "import os\nprint(sum(len(open(name, 'rb').read()) for name in os.listdir() if name.endswith('.csv')))"
_EMPTY = "import os\nfor name in os.listdir(): os.remove(name)\n"
_SCRIPTS = {
    "scipy": ("from scipy import stats\nprint(stats.norm.cdf(0))", "0.5"),
    "seaborn": ("import seaborn\nprint(len(seaborn.barplot(x=list('abc'), y=[1, 2, 3]).patches))", "3"),
    "scikit-learn": (
        "from sklearn.linear_model import LinearRegression\n"
        "print(round(LinearRegression().fit([[0], [1]], [1, 3]).predict([[2]])[0]))",
        "5",
    ),
}


@dataclass(frozen=True)
class TimedCall:
    door: Interface
    size: int
    rest: Rest  # for laying out the workspace
    website: str


Timed = Callable[[], None]


@dataclass(frozen=True)
class Feature:
    name: str
    ready: Callable[[TimedCall], Timed]
    sizes: tuple[int, ...] = (0,)
    unit: str = "bytes"
    workspace: Callable[[int], str] | None = None  # gives the script that fills it
    doors: tuple[str, ...] = ("Python", "CLI", "REST", "WebSocket", "MCP")  # those that offer it

    def lay_out(self, rest: Rest, size: int) -> None:
        printed(rest.call("run_python", code=_EMPTY + (self.workspace(size) if self.workspace else "")))


def _table(size: int) -> str:
    """Its header is as long as a row, and the only line that has ``units``."""
    return f"open('a.csv', 'w').write('way,units\\n' + {_ROW!r} * {size // len(_ROW) - 1})"


def _tables(count: int) -> str:
    return f"for n in range({count}): open(f'{{n}}.csv', 'w').write(f'row,{{n:05}}\\n')"


def _script(code: str, answer: str, trial: TimedCall, lang: str = "python") -> Timed:
    return lambda: expect(trial.door.run(code, lang), answer)


def _cell(trial: TimedCall) -> Timed:
    def cell(code: str) -> str:
        return printed(trial.door.call("run_python", code=code, session="bench"))

    cell(f"order = {(order := orders.new_id())!r}")
    return lambda: expect(cell("print(order)"), order)


def _given(trial: TimedCall, files: dict[str, bytes]) -> Timed:
    if isinstance(trial.door, Cli):
        trial.door.stage(files)
    total = str(sum(map(len, files.values())))
    return lambda: expect(trial.door.run(_TOTAL, files=files), total)


def _given_bytes(trial: TimedCall) -> Timed:
    return _given(trial, {"a.csv": b"x" * trial.size})


def _given_files(trial: TimedCall) -> Timed:
    return _given(trial, {f"{number}.csv": b"%1000d" % number for number in range(trial.size)})


def _in_workspace(trial: TimedCall, each: int = 1) -> Timed:
    return lambda: expect(printed(trial.door.call("run_python", code=_TOTAL)), str(trial.size * each))


def _saving(trial: TimedCall) -> Timed:
    order, last = orders.new_id(), trial.size - 1
    code = f"for n in range({trial.size}): open(f'{{n}}.txt', 'w').write(f'{order} {{n}}')"

    def save() -> None:
        printed(trial.door.call("run_python", code=code))
        expect(trial.rest.exchange("GET", f"/v1/workspace/{last}.txt").decode(), f"{order} {last}")

    return save


def _transfer(trial: TimedCall) -> Timed:
    data = orders.new_id().encode().ljust(trial.size)

    def there_and_back() -> None:
        trial.rest.upload("a.bin", data)
        expect(trial.rest.exchange("GET", "/v1/workspace/a.bin") == data, True)

    return there_and_back


def _read(trial: TimedCall) -> Timed:
    last = trial.size // len(_ROW)
    return lambda: expect(trial.door.call("read_file", path="a.csv", line=last)["content"], _ROW)


def _write(trial: TimedCall) -> Timed:
    content = orders.new_id().ljust(trial.size)
    return lambda: expect(trial.door.call("write_file", path="a.txt", content=content)["size"], trial.size)


def _edit(trial: TimedCall) -> Timed:
    return lambda: expect(trial.door.call("edit_file", path="a.csv", old="units", new="units_")["replaced"], 1)


def _delete(trial: TimedCall) -> Timed:
    trial.rest.upload("a.bin", bytes(trial.size))
    return lambda: expect(trial.door.call("delete_file", path="a.bin")["deleted"], "a.bin")


def _inspect(trial: TimedCall) -> Timed:
    return lambda: expect(trial.door.call("inspect_table", path="a.csv")["rows"], trial.size // len(_ROW) - 1)


def _list(trial: TimedCall) -> Timed:
    return lambda: expect(trial.door.call("list_files", glob="7.csv")["files"], [{"path": "7.csv", "size": 10}])


def _search(trial: TimedCall) -> Timed:
    match = {"path": "7.csv", "line": 1, "text": "row,00007"}
    return lambda: expect(trial.door.call("search_files", pattern="00007")["matches"], [match])


def _download(trial: TimedCall) -> Timed:
    return _script(servers.download(trial.website, trial.size), str(trial.size), trial)


def _fetch(trial: TimedCall) -> Timed:
    return lambda: expect(trial.door.call("fetch_url", url=f"{trial.website}/{KB}")["text"], "\0" * KB)


def _list_tools(trial: TimedCall) -> Timed:
    return lambda: expect(sum(name.startswith(("query_", "hold_")) for name in trial.door.tools()), trial.size)


_TEXT, _MANY, _HUGE = (KB, MB, 10 * MB), (1, 100, 1000), (KB, 20 * MB, 200 * MB)

IN_THE_SANDBOX = (
    *(Feature(f"a script with {name}", partial(_script, *script)) for name, script in _SCRIPTS.items()),
    Feature("bash", partial(_script, "echo $((6 * 7))", "42", lang="bash")),
    Feature("a session's cell", _cell, doors=("Python", "REST", "WebSocket", "MCP")),
    Feature("read_file", _read, _TEXT, workspace=_table),
    Feature("write_file", _write, _TEXT),
    Feature("edit_file", _edit, _TEXT, workspace=_table),
    Feature("delete_file", _delete, _TEXT),
    Feature("inspect_table", _inspect, _TEXT, workspace=_table),
    Feature("list_files", _list, (10, 100, 1000), "files", _tables),
    Feature("search_files", _search, (10, 100, 1000), "files", _tables),
    Feature("a run that is given", _given_bytes, _TEXT),
    Feature("a run that is given more than JSON can carry", _given_bytes, _HUGE, doors=("Python", "CLI")),
    Feature("a run that is given", _given_files, _MANY, "files"),
    Feature("run_python in a workspace of", _in_workspace, _HUGE, workspace=_table),
    Feature("run_python in a workspace of", partial(_in_workspace, each=10), _MANY, "files", _tables),
    Feature("run_python that saves", _saving, _MANY, "files"),
    Feature("upload and download", _transfer, _HUGE, doors=("REST",)),
    Feature("egress from a script", _download, (KB, 10 * MB, 100 * MB)),
    Feature("fetch_url", _fetch),
)

CATALOGUES = (10, 200, 2000)
IN_THE_CATALOGUE = (
    Feature("a governed read", lambda trial: partial(orders.read, trial.door), unit="tools"),
    Feature("a governed write", lambda trial: partial(orders.write, trial.door), unit="tools"),
    Feature("search_tools", lambda trial: partial(orders.search, trial.door), unit="tools"),
    Feature("listing every tool", _list_tools, unit="tools", doors=("Python", "CLI", "REST")),
)
