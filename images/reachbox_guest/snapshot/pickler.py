"""Pickles entries one after another, and chooses how each type is taken apart."""

import _pickle
import builtins
import copyreg
import gc
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import FunctionType, ModuleType
from typing import Any

from reachbox_guest.snapshot.memory_guard import LARGE, MemoryGuard
from reachbox_guest.snapshot.modules import LoadedModules, imported, loaded, look_up
from reachbox_guest.snapshot.reducers import (
    definitions,
    for_arrow,
    for_documents,
    for_formulas,
    for_numpy,
    for_pandas,
    for_stdlib,
    instances,
)
from reachbox_guest.snapshot.reduction import Deferred, Uncarried, describe, full_name, package_of
from reachbox_guest.snapshot.state_file import MAPPED_FROM

_OwnReducer = Callable[["StatePickler", Any], Any]

TOO_DEEP = "it is nested too deeply"
_NO_MEMORY = "saving it needs more memory than the session has free"
_DEPTH = 12_000  # as deep as pickle can go on the stack of a main thread, with room to spare

# Objects that stand for the new interpreter's own, although pickle would copy them without asking.
_ANCHORS = {
    "argparse": ("SUPPRESS",),
    "builtins": ("__dict__",),
    "math": ("nan",),
    "numpy": ("nan",),
    "sys": ("modules", "path", "argv", "__stdin__", "__stdout__", "__stderr__"),
}
_CHOOSERS = [part.choose for part in (for_stdlib, for_numpy, for_pandas, for_arrow, for_formulas, for_documents)]
# What these pickle, they can load. Anything else gets a trial.
_RELIABLE = {"numpy", "pandas", "pyarrow", "polars", "sklearn", "xgboost", "cycler", "dateutil", "pytz", "weakref"}
_RELIABLE |= {"builtins", "types", "typing", "collections", "_collections", "dataclasses", "enum", "functools", "re"}
_RELIABLE |= {"array", "datetime", "decimal", "fractions", "logging", "operator", "pathlib", "random", "uuid"}
_RELIABLE |= {"zoneinfo", "_weakrefset", "_io", "__future__", "_frozen_importlib", "_frozen_importlib_external"}


class _Postponed:
    """Loads as all the calls that were put off."""


class StatePickler(_pickle.Pickler):
    """After an entry fails, the memo holds objects that were never finished, and this pickler is of no more use."""

    def __init__(self, modules: LoadedModules) -> None:
        self.modules = modules
        self.pieces: list[bytes] = []
        self.buffers: list[memoryview] = []
        self.imports: set[str] = set()  # the modules whose classes and functions the pickles name
        self.packages: set[str] = set()  # those whose objects they hold
        self.doubtful = False
        self.postponed: list[Deferred] | None = None
        self._anchors = _anchors(modules)
        self._reducers: dict[type, _OwnReducer] = {Deferred: lambda _, deferred: deferred.call, _Postponed: _postponed}
        self._shared: dict[Hashable, Any] = {}
        self._culprit: type | None = None
        self._guard = MemoryGuard(self.pieces)
        # Nothing here may refer back to the pickler, or its memo would keep the session's objects alive.
        super().__init__(self._guard, 5, buffer_callback=partial(_take, self.buffers))

    def add(self, value: object, *, deep: bool) -> None:
        """The instances in a ``deep`` value get their attributes afterwards, so a chain may be of any length."""
        self.doubtful, self.postponed = deep, [] if deep else None
        try:
            try:
                if type(value) is str and len(value) >= LARGE:  # which is encoded whole before any of it is written
                    self._guard.engage()
                self.dump(Deferred(_first, value, _Postponed()) if deep else value)
            finally:
                self._guard.release()
        except KeyboardInterrupt:
            raise
        except MemoryError:
            raise Uncarried(_NO_MEMORY) from None
        except RecursionError:
            raise Uncarried(TOO_DEEP) from None
        except BaseException as error:
            raise Uncarried(_explain(type(value), self._culprit, error)) from None

    def once(self, key: Hashable, value: Any) -> Any:
        return self._shared.setdefault(key, value)

    def persistent_id(self, thing: object) -> object:
        return self._anchors.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        try:
            return (self._reducers.get(kind) or self._reducers.setdefault(kind, self._choose(kind)))(self, thing)
        except BaseException:
            self._culprit = kind
            raise

    def need(self, module: str) -> None:
        if module not in self.imports and not self.modules.is_importable(module):
            raise Uncarried(f"the files of {module} are outside /work")
        self.imports.add(module)

    def by_name(self, home: tuple[str, str], thing: Any) -> Any:
        self.need(home[0])
        usual = home[0] in sys.modules and home == (thing.__module__, getattr(thing, "__qualname__", None))
        return NotImplemented if usual or thing is look_up else (look_up, home)

    def _choose(self, kind: type) -> _OwnReducer:
        if issubclass(kind, ModuleType):
            return _reduce_module
        if kind is FunctionType:
            return definitions.reduce_function
        if issubclass(kind, type):
            return definitions.reduce_class
        packages = [package_of(base) for base in kind.__mro__]
        self.packages.update(packages)
        chosen = next(filter(None, (choose(kind) for choose in _CHOOSERS)), None)
        reliable = packages[0] in _RELIABLE or "enum" in packages
        if chosen:
            reducer: _OwnReducer = chosen if reliable else partial(_doubting, chosen)
        else:
            reducer = instances.choose(kind, self.modules) or (_reduce_as_usual if reliable else _reduce_in_doubt)
        if packages[0] == "builtins" or self.modules.is_own(kind.__module__):
            return reducer
        return _unless_constant(reducer, str(kind.__module__), self.modules)


class StateUnpickler(_pickle.Unpickler):
    def __init__(self, file: Any, buffers: list[memoryview], namespaces: list[ModuleType]) -> None:
        super().__init__(file, buffers=buffers)
        self.namespaces = namespaces  # `__main__`, then the session's own modules
        self._look_up = cache(look_up)  # a column may hold a million NaNs

    def persistent_load(self, anchor: Any) -> Any:
        owner, path = anchor
        if isinstance(owner, str):
            return self._look_up(owner, path)
        return vars(self.namespaces[owner]) if path else self.namespaces[owner]


@contextmanager
def undisturbed() -> Iterator[None]:
    """By collections, by warnings that the session made errors, and by its limit on recursion."""
    collecting, depth = gc.isenabled(), sys.getrecursionlimit()
    try:
        gc.disable()
        sys.setrecursionlimit(_DEPTH)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        sys.setrecursionlimit(depth)
        if collecting:
            gc.enable()


def _take(buffers: list[memoryview], buffer: _pickle.PickleBuffer) -> bool:
    """Whether it goes inside the pickle instead."""
    if not (small := len(memory := buffer.raw()) < MAPPED_FROM):
        buffers.append(memory)
    return small


def _anchors(modules: LoadedModules) -> dict[int, object]:
    anchors: dict[int, object] = {}
    for name, paths in _ANCHORS.items():
        found = ((path, getattr(sys.modules.get(name), path, None)) for path in paths)
        anchors |= {id(value): (name, path) for path, value in found if value is not None}
    for number, module in enumerate([modules.main, *modules.own]):
        anchors |= {id(module): (number, ""), id(vars(module)): (number, "__dict__")}
    return anchors | {id(builtins): ("builtins", "")}


def _postponed(pickler: StatePickler, _: object) -> Any:
    def calls(pending: Any) -> Iterator[Deferred | None]:
        while pending:
            yield pending.pop()
            if not pending:
                yield None  # pickle looks one item ahead, and the last may put off more

    return list, (), None, calls(pickler.postponed)


def _first(value: object, _: object) -> object:
    return value


def _reduce_module(pickler: StatePickler, module: ModuleType) -> Any:
    name = module.__name__
    if loaded(name) is not module:
        name = next((name for name, other in [*sys.modules.items()] if other is module), "")
    if not name:
        raise Uncarried("no import gives it")
    pickler.need(name)
    return imported, (name,)


def _unless_constant(reducer: _OwnReducer, module: str, modules: LoadedModules) -> _OwnReducer:
    near, far = modules.names_in(module), modules.names_in(module.partition(".")[0])

    def reduce(pickler: StatePickler, thing: object) -> Any:
        if (id(thing) in near or id(thing) in far) and (home := modules.constant(thing, module)):
            pickler.need(home[0])
            return look_up, home
        return reducer(pickler, thing)

    return reduce


def _reduce_as_usual(pickler: StatePickler, thing: Any) -> Any:
    kind: Any = type(thing)
    registered: Callable[[Any], Any] | None = copyreg.dispatch_table.get(kind)
    reduced = registered(thing) if registered else kind.__reduce_ex__(thing, 5)
    if isinstance(reduced, str) and pickler.modules.is_own(getattr(thing, "__module__", None)):
        return instances.reduce_named(pickler, thing)
    return reduced


def _doubting(reducer: _OwnReducer, pickler: StatePickler, thing: Any) -> Any:
    pickler.doubtful = True
    return reducer(pickler, thing)


def _reduce_in_doubt(pickler: StatePickler, thing: Any) -> Any:
    if for_stdlib.has_descriptor(thing):
        raise Uncarried("it is open")
    reduced = instances.reduce_unchanged(thing, lambda: _reduce_as_usual(pickler, thing))
    pickler.doubtful |= not isinstance(reduced, str)  # pickle checks a name itself
    return instances.with_attributes(thing, reduced) if pickler.modules.is_own(type(thing).__module__) else reduced


def _explain(kind: type, culprit: type | None, error: BaseException) -> str:
    detail = describe(error)
    if culprit is None:
        return f"saving it failed with {detail}"
    plain = isinstance(error, TypeError) and "pickle" in detail.lower()
    verb = "is of" if kind is culprit else "holds an object of"
    return f"it {verb} type {full_name(culprit)}, which cannot be saved" + ("" if plain else f": {detail}")
