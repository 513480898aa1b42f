"""What an interpreter loads before it has a script, and when that would change the script's answer."""

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from reachbox_guest import import_graph, importer, layout, staleness, warmup

_STANDARD = (
    *("collections", "csv", "dataclasses", "datetime", "decimal", "fractions", "functools", "hashlib", "heapq"),
    *("json", "math", "pathlib", "random", "re", "statistics", "string", "subprocess", "textwrap", "typing"),
)
_PANDAS = ("numpy", "numpy.random", "pandas")
_PLOT = (*_PANDAS, "matplotlib.pyplot")
_SKLEARN = ("linear_model", "metrics", "model_selection", "preprocessing")

# Leanest first. A fatter one is slower to fork, so a script gets the first that covers its imports.
MODULES: dict[str, tuple[str, ...]] = {
    "bare": (),
    "standard": _STANDARD,
    "pandas": (*_STANDARD, *_PANDAS),
    "plot": (*_STANDARD, *_PLOT),
    "science": (*_STANDARD, *_PLOT, "scipy.stats", "seaborn", *(f"sklearn.{name}" for name in _SKLEARN)),
}
_WARM_UPS = {"numpy": warmup.arrays, "pandas": warmup.tables, "matplotlib.pyplot": warmup.charts}

# Variables that the interpreter or the C library reads as it starts.
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ", "GLIBC_", "MALLOC_", "OPENSSL_", "KMP_")
# Those that a library reads when it is first used, which a warm-up may have been.
_READ_AT_FIRST_USE = ("MPL", "MATPLOTLIB", "XDG_", "HOME", "TMP", "TEMP")


class Preload:
    def __init__(self, name: str) -> None:
        self._modules = MODULES[name]
        self._pending = list(self._modules)
        self._frozen = False

    def load(self, until: Callable[[], bool] = lambda: False) -> None:
        """Import what is not yet imported, stopping early once ``until`` holds."""
        if self._frozen:
            importer.hide()  # what the supervisor has imported since
            return
        gc.disable()
        try:
            while self._pending and not until():
                importer.hide(self._modules)  # so that each loads as it would in a fresh interpreter
                import_graph.record()
                # A user's own requirements may lack a library. A script that wants it then meets the error itself.
                with contextlib.suppress(Exception):
                    __import__(self._pending.pop(0))
        finally:
            gc.enable()
        self.freeze()

    def warm_up(self, until: Callable[[], bool] = lambda: False) -> None:
        """Use each library once. That finishes its lazy imports and, after a fork, faults its pages in.

        In a waiting container it brings a groupby from 18 ms of CPU to 8, and a plot from 107 to 88.
        """
        before = {*import_graph.modules}
        import_graph.record()
        warmup.plain()
        for module, use in _WARM_UPS.items():
            if module in self._modules and module in before and not until():
                with contextlib.suppress(Exception):
                    use()
        self.freeze(in_use=import_graph.modules.keys() - before)

    def freeze(self, in_use: Iterable[str] = ()) -> None:
        """Keep the collector off what is loaded: it would touch, and so copy, every page that a fork shares."""
        importer.hide(self._modules, in_use)
        gc.freeze()
        self._frozen = True

    def reseed(self) -> None:
        """Forks would otherwise all draw the same numbers. The ``random`` module reseeds itself."""
        if numpy_random := _loaded("numpy.random"):
            numpy_random.seed(memoryview(os.urandom(32)).cast("I").tolist())
        if multiprocessing := _loaded("multiprocessing"):
            multiprocessing.current_process().authkey = os.urandom(32)

    def would_differ(self, run: dict[str, Any]) -> bool:
        """Whether this run needs a fresh interpreter."""
        files = os.listdir(layout.WORK)
        if os.path.ismount(layout.LAYER) or "matplotlibrc" in files or _shadows(layout.WORK, files):
            return True
        if any(name.startswith(_READ_AT_START) or _was_read(name) for name in run["env"]):
            return True
        # `importer` loads a stale module again, but cannot do that for a compiled library.
        if not (hints := run["hints"]) or "numpy" not in import_graph.modules:
            return False
        return (
            hints["fresh"]
            or any(_was_read(name) and value != os.environ.get(name, ...) for name, value in hints["variables"])
            or (hints["folders"] is not None and any(_shadows(*found) for found in _folders(hints["folders"])))
        )


def _loaded(name: str) -> Any:
    return import_graph.modules.get(name) or sys.modules.get(name)


def _was_read(variable: str) -> bool:
    return variable.startswith(_READ_AT_FIRST_USE) or bool(staleness.readers(variable))


def _folders(named: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Those that the script may put on its path, each with what it holds."""
    for folder, folders, files in os.walk(layout.WORK):
        yield folder, folders + files
        folders[:] = [inner for inner in folders if not os.path.exists(f"{folder}/{inner}/__init__.py")]
    for folder in named:
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            yield folder, os.listdir(folder)


def _shadows(folder: str, files: list[str]) -> bool:
    for file in files:
        name = file.removesuffix(".py")
        from_a_file = name in import_graph.modules and staleness.origin(name).startswith("/")
        if from_a_file and (name != file or os.path.exists(f"{folder}/{file}/__init__.py")):
            return True
    return False
