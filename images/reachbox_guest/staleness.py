"""Finds where a fresh interpreter would load something other than a module that was loaded ahead."""

import contextlib
import os
import sys
from _frozen_importlib_external import PathFinder
from collections.abc import Iterator
from operator import is_not
from typing import Any, NamedTuple

from reachbox_guest import import_graph as graph
from reachbox_guest import work_listing

# Compiled code reads these as it loads, which no record shows.
_READ_BY_COMPILED_CODE = {
    "numpy": ("OMP_", "GOTO_", "OPENBLAS_", "MKL_", "NPY_", "NUMPY_"),
    "polars": ("POLARS_", "_RJEM_"),
    "pyarrow": ("ARROW_", "JE_"),
    "sklearn": ("OMP_", "GOMP_"),
}

_ENVIRON: Any = os.environ
_variables: dict[bytes, bytes] = {}
_finders: list[Any] = []


class Cause(NamedTuple):
    text: str
    other_file: bool  # the name leads to another module; if not, the same one would load differently


def remember_surroundings() -> None:
    global _variables, _finders
    _variables, _finders = _ENVIRON._data.copy(), [*sys.meta_path]


@contextlib.contextmanager
def overlooking_changes() -> Iterator[None]:
    """For the variables that a preloaded module sets. What was loaded with it has seen them."""
    before = _ENVIRON._data.copy()
    yield
    _variables.update(_ENVIRON._data.items() - before.items())


def causes(name: str, path: Any, modules: dict[str, Any], missing: frozenset[str], ours: object) -> dict[str, Cause]:
    """Which of ``modules`` are stale. Importing ``name`` from ``path`` loaded them, and did not find ``missing``."""
    found = {}
    if any(map(is_not, map(sys.modules.get, modules, modules.values()), modules.values())):
        for other, module in modules.items():
            if sys.modules.get(other, module) is not module:
                found[other] = Cause(f"the code's own module {other}", other_file=True)
    for other in _suspects(modules, missing):
        if other not in sys.modules and (file := _find(other, None, ours)) != origin(other):
            found[other] = Cause(file or f"that {other} is off sys.path", other_file=True)
    if path and not origin(name).startswith(path[0]) and (file := _find(name, path, ours)) != origin(name):
        found[name] = Cause(file, other_file=True)
    if _ENVIRON._data != _variables:
        for variable in {os.fsdecode(key) for key, _ in _ENVIRON._data.items() ^ _variables.items()}:
            for other in readers(variable):
                if other in modules and other not in sys.modules:
                    found.setdefault(other, Cause(f"the new value of {variable}", other_file=False))
    return found


def readers(variable: str) -> set[str]:
    """The loaded modules that read ``variable`` as they loaded."""
    compiled = {name for name, prefixes in _READ_BY_COMPILED_CODE.items() if variable.startswith(prefixes)}
    return graph.readers.get(variable, set()) | (compiled & graph.modules.keys())


def origin(name: str) -> str:
    """The file that ``name`` led to ahead of the script, or an empty string."""
    spec = getattr(graph.modules[name], "__spec__", None) if name in graph.modules else None
    return getattr(spec or PathFinder.find_spec(name, graph.STARTUP_PATH), "origin", None) or ""


def _suspects(modules: dict[str, Any], missing: frozenset[str]) -> list[str]:
    """The top-level names that may lead elsewhere. Usually one listing of /work shows that there are none."""
    if (names := _names_added_to_path()) is None:
        return [name for name in (*modules, *missing) if "." not in name]
    return [name for name in names if name in modules or name in missing]


def _names_added_to_path() -> list[str] | None:
    """``None`` if the way to modules has changed by more than added folders."""
    kept, names = [], []
    for entry in sys.path:
        if entry in graph.STARTUP_PATH:
            kept.append(entry)
        elif isinstance(entry, str):
            try:
                names += [file.partition(".")[0] for file in work_listing.names_in(entry or ".")]
            except FileNotFoundError:
                continue
            except OSError:
                return None  # an archive, for one
    return names if kept == graph.STARTUP_PATH and sys.meta_path[: len(_finders)] == _finders else None


def _find(name: str, path: Any, ours: object) -> str:
    for finder in sys.meta_path:
        if finder is not ours and hasattr(finder, "find_spec"):
            try:
                spec = finder.find_spec(name, path, None)
            except ImportError:
                break  # the script has barred this import
            if spec:
                return spec.origin or ""
    return ""
