"""Tells the session's own modules, which are carried whole, from libraries, which are imported again."""

import os
import sys
from types import ModuleType
from typing import Any

from reachbox_guest import ADDED, import_graph, layout

_KEPT = (layout.WORK, layout.DATA, *layout.ALIASES)
_TEMPORARY = ("/tmp", "/dev/shm", layout.HOME)
_STARTUP = (folder for folder in import_graph.STARTUP_PATH if folder and not folder.startswith(_KEPT + _TEMPORARY))
INSTALLED = (*_STARTUP, ADDED, layout.GUEST)  # not what PYTHONPATH added
_MOST_OWN = 100  # a package with more modules is a library that was unpacked there


class LoadedModules:
    def __init__(self, main: ModuleType) -> None:
        self.main = main
        self.own = _own_modules(main)
        self.patched: set[tuple[int, str]] = set()  # the id of a library's module, and a name that the session set
        self._names: dict[str, dict[int, str]] = {}

    def is_own(self, name: object) -> bool:
        return name == "__main__" or any(module.__name__ == name for module in self.own)

    def is_importable(self, name: str) -> bool:
        """In a new container, which has none of the files in /tmp."""
        place = _place(sys.modules.get(name.partition(".")[0]))
        return not place.startswith(_TEMPORARY) or place.startswith(INSTALLED)

    def import_again(self, module: ModuleType) -> bool:
        """Treat its package as a library, if its files will be there."""
        package = module.__name__.partition(".")[0]
        kept = _place(module).startswith(_KEPT)
        if again := kept and is_registered(module) and package in sys.modules:
            self.own = [other for other in self.own if other.__name__.partition(".")[0] != package]
        return again

    def names_in(self, name: str) -> dict[int, str]:
        """The variables of a library's module, by the id of each value."""
        if name not in self._names:
            module = None if self.is_own(name) else loaded(name)
            variables = {**getattr(module, "__dict__", {})}
            for owner, attribute in self.patched:
                if owner == id(module):
                    variables.pop(attribute, None)
            self._names[name] = dict(zip(map(id, variables.values()), variables, strict=True))
        return self._names[name]

    def home_of(self, thing: Any) -> tuple[str, str] | None:
        """The module and path at which a new interpreter finds a library's function or class."""
        name, path = getattr(thing, "__module__", None), getattr(thing, "__qualname__", "")
        if not isinstance(name, str) or self.is_own(name) or not loaded(name.partition(".")[0]):
            return None
        found = module = loaded(name) or _import_if_there(name)  # `numpy.recarray` is said to be of `numpy.rec`
        for part in path.split("."):
            found = getattr(found, part, None)
        if found is thing and (id(module), path) not in self.patched:
            return name, path
        return self.constant(thing, name)

    def constant(self, thing: object, module: str) -> tuple[str, str] | None:
        """Where a library keeps an object that it makes as it loads, such as the generator behind ``random.random``."""
        for home in (module, module.partition(".")[0]):
            if (name := self.names_in(home).get(id(thing))) and not _is_assigned_later(loaded(home), name):
                return home, name
        return None


def imported(name: str) -> Any:
    __import__(name)
    return sys.modules[name]


def look_up(module: str, path: str) -> Any:
    found = imported(module)
    for name in filter(None, path.split(".")):
        found = getattr(found, name)
    return found


def loaded(name: str) -> Any:
    """What a template loaded may be in use, through its package or a cache, and yet not be in ``sys.modules``."""
    return sys.modules.get(name) or import_graph.modules.get(name)


def is_registered(module: ModuleType) -> bool:
    return sys.modules.get(module.__name__) is module


def is_module(value: object) -> bool:
    """Unlike ``isinstance``, this asks nothing of a proxy."""
    return issubclass(type(value), ModuleType)


def _own_modules(main: ModuleType) -> list[ModuleType]:
    found: dict[str, ModuleType] = {}
    everything, ahead = sys.modules.copy(), import_graph.modules
    roots = (name for name, module in everything.items() if "." not in name and ahead.get(name) is not module)
    for root in [name for name in roots if name not in import_graph.STARTUP and _is_outside(everything[name])]:
        members = [module for name, module in everything.items() if name == root or name.startswith(f"{root}.")]
        if len(members) <= _MOST_OWN and all(_is_plain(member) for member in members):
            found |= {member.__name__: member for member in members}
    for value in [*vars(main).values()]:
        if type(value) is ModuleType and _is_made_by_hand(value):
            found.setdefault(value.__name__, value)
    return [module for module in found.values() if module is not main]


def _import_if_there(name: str) -> Any:
    try:
        return imported(name)
    except ImportError:
        return None


def _place(module: object) -> str:
    variables = getattr(module, "__dict__", {})
    return str(variables.get("__file__") or next(iter(variables.get("__path__") or ()), ""))


def _is_outside(module: object) -> bool:
    return type(module) is ModuleType and bool(place := _place(module)) and not place.startswith(INSTALLED)


def _is_plain(module: object) -> bool:
    return type(module) is ModuleType and not _place(module).endswith(".so")


def _is_made_by_hand(module: ModuleType) -> bool:
    if _place(module):
        return _is_outside(module) and _is_plain(module) and not is_registered(module)
    return module.__spec__ is None and not ("." in module.__name__ and loaded(module.__name__) is module)


def _is_assigned_later(module: ModuleType, name: str) -> bool:
    """By a ``global`` statement, so that a new interpreter may have something else there."""
    if not name.startswith("_") or not (path := _place(module)).endswith(".py") or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        statements = (part.partition(b"\n")[0] for part in file.read().split(b"  global ")[1:])
    return any(name.encode() in statement.replace(b",", b" ").split() for statement in statements)
