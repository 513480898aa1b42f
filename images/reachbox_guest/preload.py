"""What an interpreter loads before it has a script, and when that would change the script's answer."""

import gc
import os
import sys
from collections.abc import Callable

from reachbox_guest import ending, layout, rehearsals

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
_REHEARSALS = {"numpy": rehearsals.arrays, "pandas": rehearsals.tables, "matplotlib.pyplot": rehearsals.charts}

# Variables that the interpreter, the C library or a compiled library reads as it loads.
_READ_AT_START = (
    *("PYTHON", "LD_", "LC_", "LANG", "TZ", "GLIBC_", "MALLOC_", "OPENSSL_", "OMP_", "GOMP_", "KMP_", "GOTO_"),
    *("OPENBLAS_", "MKL_", "NPY_", "NUMPY_", "ARROW_", "JE_", "MPL", "MATPLOTLIB", "XDG_", "HOME", "TMP", "TEMP"),
)


class Preload:
    def __init__(self, name: str) -> None:
        self._modules = MODULES[name]
        self._pending = list(self._modules)
        self._variables_read: set[str] = set()
        self._frozen = False

    def load(self, until: Callable[[], bool] = lambda: False) -> None:
        """Import what is not yet imported, stopping early once ``until`` holds."""
        if self._frozen:
            return
        environ = type(os.environ)
        read = environ.__getitem__

        def recording(mapping: "os._Environ[str]", name: str) -> str:
            self._variables_read.add(name)
            return read(mapping, name)

        environ.__getitem__ = recording  # type: ignore[method-assign]
        gc.disable()
        try:
            while self._pending and not until():
                _quietly(__import__, self._pending.pop(0))
        finally:
            environ.__getitem__ = read  # type: ignore[method-assign]
            gc.enable()
        self.freeze()

    def rehearse(self, until: Callable[[], bool] = lambda: False) -> None:
        """Use each library once. That finishes its lazy imports and, after a fork, faults its pages in."""
        rehearsals.plain()
        for module, rehearsal in _REHEARSALS.items():
            if module in self._modules and module in sys.modules and not until():
                _quietly(rehearsal)
        self.freeze()

    def freeze(self) -> None:
        """Keep the collector off what is loaded: it would touch, and so copy, every page that a fork shares."""
        gc.freeze()
        ending.preloaded.update(sys.modules)
        self._frozen = True

    def reseed(self) -> None:
        """Forks would otherwise all draw the same numbers. The ``random`` module reseeds itself."""
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(memoryview(os.urandom(32)).cast("I").tolist())
        if multiprocessing := sys.modules.get("multiprocessing"):
            multiprocessing.current_process().authkey = os.urandom(32)

    def would_differ(self, job: dict[str, object]) -> bool:
        """Whether this job needs a fresh interpreter. Notes in it the loaded modules that its files shadow."""
        files = os.listdir(layout.WORK)
        job["shadowed"] = shadowed = [name for file in files if (name := _shadowed_by(file))]
        variables: dict[str, str] = job["env"]  # type: ignore[assignment]
        return (
            bool(shadowed)
            or os.path.isdir(layout.LAYER)
            or "matplotlibrc" in files
            or any(name.startswith(_READ_AT_START) or name in self._variables_read for name in variables)
        )


def _shadowed_by(file: str) -> str | None:
    name = file.removesuffix(".py")
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or spec.origin in ("built-in", "frozen"):
        return None
    return name if name != file or os.path.exists(f"{layout.WORK}/{file}/__init__.py") else None


def _quietly(action: Callable[..., object], *arguments: str) -> None:
    """A user's own requirements may lack a library. A script that wants it then meets the error itself."""
    try:
        action(*arguments)
    except Exception:
        return
