"""Reducers for the standard library's types that pickle refuses, or would bring back as something else."""

import _io
import gc
import marshal
import os
from _weakref import ref
from types import CellType, CodeType, MappingProxyType, MethodType
from typing import Any

from reachbox_guest.snapshot.modules import imported
from reachbox_guest.snapshot.reducers import instances
from reachbox_guest.snapshot.reduction import Pickling, Reducer, Uncarried, by_class, full_name, in_two_steps, refuse


def choose(kind: type) -> Reducer | None:
    return _EXACT.get(full_name(kind)) or _choose_by_base(kind)


def has_descriptor(thing: Any) -> bool:
    """A copy would use, and close, whatever has that number in the new process."""
    try:
        return callable(getattr(type(thing), "fileno", None)) and thing.fileno() >= 0
    except Exception:
        return False


def _by_cloudpickle(_: Pickling, thing: object) -> Any:
    """It takes longer to import than a small session takes to save, so it is kept for rare types."""
    return imported("cloudpickle").Pickler.dispatch_table[type(thing)](thing)


def _cell(_: Pickling, cell: CellType) -> Any:
    return in_two_steps(CellType, (), _fill_cell, gc.get_referents(cell))


def _fill_cell(cell: CellType, contents: list[Any]) -> None:
    if contents:
        cell.cell_contents = contents[0]


def _code(_: Pickling, code: CodeType) -> Any:
    return marshal.loads, (marshal.dumps(code),)


def _method(pickler: Pickling, method: MethodType) -> Any:
    """Pickle would look it up by name, and so find an override or nothing."""
    function, owner = method.__func__, method.__self__
    name = getattr(function, "__name__", "")
    if isinstance(owner, type) and pickler.modules.home_of(owner) and getattr(owner, name, None) == method:
        return getattr, (owner, name)
    return MethodType, (function, owner)


def _wrapped_method(_: Pickling, wrapper: Any) -> Any:
    return type(wrapper), (wrapper.__func__,)


def _property(_: Pickling, descriptor: property) -> Any:
    parts = descriptor.fget, descriptor.fset, descriptor.fdel, descriptor.__doc__
    return in_two_steps(_make_property, (type(descriptor), parts), _update, getattr(descriptor, "__dict__", None))


def _make_property(kind: type[property], parts: tuple[Any, ...]) -> property:
    descriptor = property.__new__(kind)
    property.__init__(descriptor, *parts)
    return descriptor


def _cached_property(_: Pickling, descriptor: Any) -> Any:
    attributes = {name: value for name, value in vars(descriptor).items() if name != "lock"}
    return in_two_steps(type(descriptor), (descriptor.func,), _update, attributes)


def _cached_function(pickler: Pickling, function: Any) -> Any:
    """Its cache starts empty."""
    if home := pickler.modules.home_of(function):
        return pickler.by_name(home, function)
    return in_two_steps(_make_cached, (function.__wrapped__, function.cache_parameters()), _update, vars(function))


def _make_cached(function: Any, parameters: dict[str, Any]) -> Any:
    return imported("functools").lru_cache(**parameters)(function)


def _update(thing: object, attributes: dict[str, Any]) -> None:
    vars(thing).update(attributes)


def _mapping_proxy(_: Pickling, proxy: object) -> Any:
    return MappingProxyType, (gc.get_referents(proxy)[0],)


def _dictionary_view(_: Pickling, view: object) -> Any:
    """It goes on showing its dictionary."""
    prefix, _, method = type(view).__name__.partition("_")  # type: ignore[assignment]
    return getattr(dict if prefix == "dict" else imported("collections").OrderedDict, method), (
        *gc.get_referents(view),
    )


def _weak_reference(_: Pickling, reference: Any) -> Any:
    if (target := ref.__call__(reference)) is None:
        return _dead_reference, ()
    return ref, (target, reference.__callback__)


def _dead_reference() -> Any:
    return ref(set())


def _weak_dictionary(_: Pickling, dictionary: Any) -> Any:
    return type(dictionary), (), None, None, iter([*dictionary.items()])


def _match(_: Pickling, match: Any) -> Any:
    """It is found again."""
    for start in (match.pos, match.start()):
        for find in (match.re.match, match.re.fullmatch, match.re.search):
            if (again := find(match.string, start, match.endpos)) and again.regs == match.regs:
                return find, (match.string, start, match.endpos)
    raise Uncarried("its pattern does not find it again")


def _file(_: Pickling, file: Any) -> Any:
    """What ``with open(...) as file`` leaves behind is carried, and stays closed."""
    if not file.closed:
        raise Uncarried("it is open")
    return _closed_file, (getattr(file, "name", None), getattr(file, "mode", "r"), type(file) is _io.FileIO)


def _closed_file(name: object, mode: str, unbuffered: bool) -> Any:
    with open(os.devnull, mode.replace("x", "w"), buffering=0 if unbuffered else -1) as file:
        buffered: Any = getattr(file, "buffer", file)
        getattr(buffered, "raw", buffered).name = name
    return file


def _logger(pickler: Pickling, logger: Any) -> Any:
    logging = imported("logging")
    if logger is logging.root or logging.root.manager.loggerDict.get(logger.name) is logger:
        return logging.getLogger, (None if logger is logging.root else logger.name,)
    return instances.reduce_attributes(pickler, logger)


def _log_handler(_: Pickling, handler: Any) -> Any:
    attributes = {name: value for name, value in vars(handler).items() if name != "lock"}
    if isinstance(handler, imported("logging").FileHandler):
        attributes |= {"stream": None, "mode": "a"}  # it opens its file again at the next record
    return in_two_steps(_make_log_handler, (type(handler),), _update, attributes)


def _make_log_handler(kind: type) -> Any:
    handler: Any = object.__new__(kind)
    imported("logging").Handler.__init__(handler)
    return handler


def _container(pickler: Pickling, container: Any) -> Any:
    """Their own way drops any attributes."""
    return instances.reduce_attributes(pickler, container) if vars(container) else NotImplemented


def _slot(_: Pickling, slot: Any) -> Any:
    return _own_attribute, (slot.__objclass__, slot.__name__)


def _own_attribute(kind: type, name: str) -> Any:
    return vars(kind)[name]


_EXACT: dict[str, Reducer] = {
    "cell": _cell,
    "code": _code,
    "method": _method,
    "mappingproxy": _mapping_proxy,
    "getset_descriptor": _slot,
    "member_descriptor": _slot,
    "re.Match": _match,
    "collections.Counter": _container,
    "functools._lru_cache_wrapper": _cached_function,
    "weakref.ReferenceType": _weak_reference,
    **dict.fromkeys(("weakref.WeakKeyDictionary", "weakref.WeakValueDictionary"), _weak_dictionary),
    **dict.fromkeys(("typing.TypeVar", "_weakrefset.WeakSet"), _by_cloudpickle),
    **{f"{kind}_{view}": _dictionary_view for kind in ("dict", "odict") for view in ("keys", "values", "items")},
    **{f"_io.{name}": _file for name in ("FileIO", "TextIOWrapper", "BufferedReader", "BufferedWriter")},
    "_io.BufferedRandom": _file,
}
_choose_by_base = by_class(
    {
        "builtins.classmethod": _wrapped_method,
        "builtins.staticmethod": _wrapped_method,
        "builtins.property": _property,
        "functools.cached_property": _cached_property,
        "logging.Logger": _logger,
        "logging.Handler": _log_handler,
        "threading.Thread": refuse("it runs in this container"),
        "multiprocessing.BaseProcess": refuse("it runs in this container"),
        "multiprocessing.BaseProxy": refuse("it stands for an object in another process"),
        "multiprocessing.SharedMemory": refuse("its memory stays in this container"),
        "tempfile.TemporaryDirectory": refuse("its folder stays in this container"),
        "weakref.finalize": refuse("it acts in this container"),
    }
)
