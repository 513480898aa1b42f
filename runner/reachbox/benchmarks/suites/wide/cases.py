"""The features that are timed. A case readies one call, untimed, and that call checks its answer."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from reachbox.benchmarks import orders, servers
from reachbox.benchmarks.interfaces import Interface, Mcp, Rest, expect, printed
from reachbox.benchmarks.suites.wide.local import Cli
from reachbox.calls.results.links import FILE_PREFIX

KB, MB = 10**3, 10**6
_ROW = "north,123\n"
# In pieces, or the script's own first touch of so much memory would be timed.
_TOTAL = (
    "import os\nfiles = (open(name, 'rb') for name in os.listdir() if name.endswith('.csv'))\n"
    "print(sum(len(piece) for file in files for piece in iter(lambda: file.read(2**16), b'')))"
)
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
class Setting:
    """What one figure is measured with."""

    interface: Interface
    size: int
    rest: Rest  # for laying out the workspace
    website: str


Timed = Callable[[], None]


@dataclass(frozen=True)
class Feature:
    name: str
    ready: Callable[[Setting], Timed]
    sizes: tuple[int, ...] = (0,)
    unit: str = "bytes"
    workspace: Callable[[int], str] | None = None  # gives the script that fills it
    interfaces: tuple[str, ...] = ("Python", "CLI", "REST", "WebSocket", "MCP")  # those that offer it

    def lay_out(self, rest: Rest, size: int) -> None:
        printed(rest.call("run_python", code=_EMPTY + (self.workspace(size) if self.workspace else "")))


def _table(size: int) -> str:
    """Its header is as long as a row, and the only line that has ``units``."""
    return f"open('a.csv', 'w').write('way,units\\n' + {_ROW!r} * {size // len(_ROW) - 1})"


def _tables(count: int) -> str:
    return f"for n in range({count}): open(f'{{n}}.csv', 'w').write(f'row,{{n:05}}\\n')"


def _script(code: str, answer: str, setting: Setting, lang: str = "python") -> Timed:
    return lambda: expect(setting.interface.run(code, lang), answer)


def _cell(setting: Setting) -> Timed:
    def cell(code: str) -> str:
        return printed(setting.interface.call("run_python", code=code, session="bench"))

    cell(f"order = {(order := orders.new_id())!r}")
    return lambda: expect(cell("print(order)"), order)


def _run_on(setting: Setting, files: dict[str, bytes]) -> Timed:
    if isinstance(setting.interface, Cli):
        setting.interface.stage(files)
    total = str(sum(map(len, files.values())))
    return lambda: expect(setting.interface.run(_TOTAL, files=files), total)


def _run_on_bytes(setting: Setting) -> Timed:
    return _run_on(setting, {"a.csv": b"x" * setting.size})


def _run_on_files(setting: Setting) -> Timed:
    return _run_on(setting, {f"{number}.csv": b"%1000d" % number for number in range(setting.size)})


def _in_workspace(setting: Setting, each: int = 1) -> Timed:
    return lambda: expect(printed(setting.interface.call("run_python", code=_TOTAL)), str(setting.size * each))


def _saving(setting: Setting) -> Timed:
    order, last = orders.new_id(), setting.size - 1
    code = f"for n in range({setting.size}): open(f'{{n}}.txt', 'w').write(f'{order} {{n}}')"

    def save() -> None:
        printed(setting.interface.call("run_python", code=code))
        expect(setting.rest.exchange("GET", f"/v1/workspace/{last}.txt").decode(), f"{order} {last}")

    return save


def _transfer(setting: Setting) -> Timed:
    data = orders.new_id().encode().ljust(setting.size)

    def there_and_back() -> None:
        setting.rest.upload("a.bin", data)
        expect(setting.rest.exchange("GET", "/v1/workspace/a.bin") == data, True)

    return there_and_back


def _read_link(setting: Setting) -> Timed:
    setting.rest.upload("a.bin", data := orders.new_id().encode().ljust(setting.size))
    ask = partial(_mcp(setting).ask, "resources/read", {"uri": f"{FILE_PREFIX}a.bin"})
    return lambda: expect(base64.b64decode(ask()["contents"][0]["blob"]) == data, True)


def _read(setting: Setting) -> Timed:
    last = setting.size // len(_ROW)
    return lambda: expect(setting.interface.call("read_file", path="a.csv", line=last)["content"], _ROW)


def _write(setting: Setting) -> Timed:
    content = orders.new_id().ljust(setting.size)
    return lambda: expect(setting.interface.call("write_file", path="a.txt", content=content)["size"], setting.size)


def _edit(setting: Setting) -> Timed:
    return lambda: expect(setting.interface.call("edit_file", path="a.csv", old="units", new="units_")["replaced"], 1)


def _delete(setting: Setting) -> Timed:
    setting.rest.upload("a.bin", bytes(setting.size))
    return lambda: expect(setting.interface.call("delete_file", path="a.bin")["deleted"], "a.bin")


def _inspect(setting: Setting) -> Timed:
    return lambda: expect(setting.interface.call("inspect_table", path="a.csv")["rows"], setting.size // len(_ROW) - 1)


def _list(setting: Setting) -> Timed:
    return lambda: expect(setting.interface.call("list_files", glob="7.csv")["files"], [{"path": "7.csv", "size": 10}])


def _search(setting: Setting) -> Timed:
    match = {"path": "7.csv", "line": 1, "text": "row,00007"}
    return lambda: expect(setting.interface.call("search_files", pattern="00007")["matches"], [match])


def _download(setting: Setting) -> Timed:
    return _script(servers.download(setting.website, setting.size), str(setting.size), setting)


def _fetch(setting: Setting) -> Timed:
    return lambda: expect(setting.interface.call("fetch_url", url=f"{setting.website}/{KB}")["text"], "\0" * KB)


def _list_tools(setting: Setting) -> Timed:
    return lambda: expect(sum(name.startswith(("query_", "hold_")) for name in setting.interface.tools()), setting.size)


def _offered_tools(setting: Setting) -> Timed:
    """A large catalogue is offered through its search."""
    ask, wanted = partial(_mcp(setting).ask, "tools/list", {}), {"query_order", "search_tools"}
    return lambda: expect(wanted.isdisjoint(tool["name"] for tool in ask()["tools"]), False)


def _mcp(setting: Setting) -> Mcp:
    assert isinstance(setting.interface, Mcp)
    return setting.interface


_TEXT, _MANY, _HUGE = (KB, MB, 10 * MB), (1, 100, 1000), (KB, 20 * MB, 200 * MB)

IN_THE_SANDBOX = (
    *(Feature(f"a script with {name}", partial(_script, *script)) for name, script in _SCRIPTS.items()),
    Feature("bash", partial(_script, "echo $((6 * 7))", "42", lang="bash")),
    Feature("a session's cell", _cell, interfaces=("Python", "REST", "WebSocket", "MCP")),
    Feature("read_file", _read, _TEXT, workspace=_table),
    Feature("write_file", _write, _TEXT),
    Feature("edit_file", _edit, _TEXT, workspace=_table),
    Feature("delete_file", _delete, _TEXT),
    Feature("inspect_table", _inspect, _TEXT, workspace=_table),
    Feature("list_files", _list, (10, 100, 1000), "files", _tables),
    Feature("search_files", _search, (10, 100, 1000), "files", _tables),
    Feature("a run that is given", _run_on_bytes, _TEXT),
    Feature("a run that is given more than JSON can carry", _run_on_bytes, _HUGE, interfaces=("Python", "CLI")),
    Feature("a run that is given", _run_on_files, _MANY, "files"),
    Feature("run_python in a workspace of", _in_workspace, _HUGE, workspace=_table),
    Feature("run_python in a workspace of", partial(_in_workspace, each=10), _MANY, "files", _tables),
    Feature("run_python that saves", _saving, _MANY, "files"),
    Feature("upload and download", _transfer, _HUGE, interfaces=("REST",)),
    Feature("reading a link to a file", _read_link, (KB, 5 * MB, 50 * MB), interfaces=("MCP",)),
    Feature("egress from a script", _download, (KB, 10 * MB, 100 * MB)),
    Feature("fetch_url", _fetch),
)

CATALOGUES = (10, 200, 2000)
IN_THE_CATALOGUE = (
    Feature("a governed read", lambda setting: partial(orders.read, setting.interface), unit="tools"),
    Feature("a governed write", lambda setting: partial(orders.write, setting.interface), unit="tools"),
    Feature("search_tools", lambda setting: partial(orders.search, setting.interface), unit="tools"),
    Feature("listing every tool", _list_tools, unit="tools", interfaces=("Python", "CLI", "REST")),
    Feature("listing the offered tools", _offered_tools, unit="tools", interfaces=("MCP",)),
)
