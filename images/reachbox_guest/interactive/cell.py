"""One cell of an interactive session, in its context's process."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

from reachbox_guest import displays, hooks, import_graph, layout, staleness
from reachbox_guest.cells import Cells
from reachbox_guest.interactive import protocol
from reachbox_guest.interactive.results import ResultSender
from reachbox_guest.interactive.user import user_variables
from reachbox_guest.jupyter import loading

_interpreter: Any = None  # of a language other than Python


def run_in_context(cells: Cells, run: dict[str, Any]) -> int:
    """``run["cell"]`` is None if the context is only to start, or to be saved."""
    context = run["context"]
    displays.address = context["address"]
    if not displays.receiver:
        try:
            _begin(cells, run)
        except Exception as error:
            ResultSender().send_error(type(error).__name__, str(error), "")
            os._exit(1)
    if context["save"]:
        _load("carried").save_context(cells, context["save"])
    if run["cell"] is None:
        return 0
    if _interpreter:
        return int(_interpreter.run(run["cell"], context["env"]))
    with _variables(context["env"]):
        code = cells.run(_unindented(run["cell"]), None)
    if (threading := sys.modules.get("threading")) and hasattr(threading, "main_thread"):
        others = (thread for thread in threading.enumerate() if thread is not threading.main_thread())
        if threads := " ".join(str(thread.native_id) for thread in others if not _is_librarys(thread)):
            displays.send_labelled(protocol.ITS_THREADS, threads.encode())
    return code


def _begin(cells: Cells, run: dict[str, Any]) -> None:
    """A process that has loaded a snapshot is in its folder already."""
    global _interpreter
    context = run["context"]
    if context["load"]:
        _load("carried").load_context(cells, context["load"])
    if os.getcwd() == layout.WORK:
        os.makedirs(context["cwd"], exist_ok=True)
        os.chdir(context["cwd"])
    with staleness.overlooking_changes():  # the libraries that are loaded can keep their settings where they were
        for name, value in user_variables(context["cwd"]).items():
            if name not in context["variables"]:
                os.environ[name] = value
    sys.path[:] = ["" if entry == layout.WORK else entry for entry in sys.path]  # as in a notebook
    displays.receiver = ResultSender()
    hooks.after_import["PIL.Image"] = _show_saved_images
    if images := sys.modules.get("PIL.Image") or import_graph.modules.get("PIL.Image"):
        _show_saved_images(images)
    if context["language"] != "python":
        _interpreter = _load("interpreters").start(context["language"], run["memory"])


def _unindented(source: str) -> str:
    """As in a notebook, a cell may be indented as a whole."""
    lines = source.split("\n")
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    indent = first[: len(first) - len(first.lstrip(" \t"))]
    return "\n".join(line.removeprefix(indent) for line in lines) if indent else source


def _show_saved_images(module: Any) -> None:
    """An image that a cell saves under a name is also one of its results. A library's own saving is not."""
    plain = module.Image.save

    @functools.wraps(plain)
    def save(image: Any, fp: Any, *arguments: Any, **options: Any) -> None:
        plain(image, fp, *arguments, **options)
        if isinstance(fp, str | os.PathLike) and sys._getframe(1).f_globals.get("__name__") == "__main__":
            with contextlib.suppress(Exception):  # it has been saved, whatever else it cannot do
                displays.receiver.show(displays.receiver.forms_of(image))

    module.Image.save = save


@contextlib.contextmanager
def _variables(own: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in own}
    _set(own)
    try:
        yield
    finally:
        _set({name: value for name, value in before.items() if os.environ.get(name) == own[name]})


def _set(variables: dict[str, Any]) -> None:
    for name, value in variables.items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    if "TZ" in variables:
        loading.load("time").tzset()


def _is_librarys(thread: Any) -> bool:
    """One that does nothing while no cell runs."""
    return type(thread).__name__ in ("TMonitor", "_DummyThread") or thread.name.startswith("asyncio_")


def _load(name: str) -> Any:
    return loading.load(f"reachbox_guest.interactive.{name}")
