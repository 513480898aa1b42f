"""One cell of an interactive session, in its context's process."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from reachbox_guest import displays, layout, staleness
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
        code = cells.run(run["cell"], None)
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
    if context["language"] != "python":
        _interpreter = _load("interpreters").start(context["language"], run["memory"])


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
