"""Carries the text of the cells, for tracebacks, and reads from it what the session imported and patched."""

import linecache
import re
import sys
from collections.abc import Callable
from functools import partial, reduce
from types import ModuleType
from typing import Any

from reachbox_guest.snapshot.modules import LoadedModules, is_module, is_registered

_ASSIGNED = re.compile(r"(?m)(?:^|[;:])[ \t]*(\w+(?:\.\w+)+)[ \t]*[-+*/|]?=(?!=)")
_FROM = re.compile(r"from ([\w.]+) import (\([^)]*\)|.*)")
_DOTTED = re.compile(r"[\w.]+")

Sources = dict[str, list[str]]


def capture() -> Sources:
    cells = (name for name in [*linecache.cache] if name.startswith("<cell "))
    return {name: linecache.getlines(name) for name in cells}


def restore(sources: Sources) -> None:
    for name, lines in sources.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)


def texts(sources: Sources, modules: LoadedModules) -> dict[ModuleType, str]:
    """The code that has run in ``__main__``, and in each of the session's own modules."""
    return {modules.main: "\n".join(map("".join, sources.values()))} | {own: _read(own) for own in modules.own}


def imports(code: dict[ModuleType, str], modules: LoadedModules) -> list[str]:
    """The libraries that were imported by name, in that order. One may have been only for what it does to another."""
    names = []
    for namespace, text in code.items():
        names += _DOTTED.findall(" ".join(line for line in text.splitlines() if "import" in line))
        for package, members in _FROM.findall(text):
            names += [f"{package}.{member}" for member in _DOTTED.findall(members)]
        names += [value.__name__ for value in [*vars(namespace).values()] if is_module(value) and is_registered(value)]
    found = (name for name in dict.fromkeys(names) if getattr(sys.modules.get(name), "__spec__", None))
    return [name for name in found if not modules.is_own(name) and modules.is_importable(name)]


def patches(code: dict[ModuleType, str], modules: LoadedModules) -> dict[str, Callable[[], object]]:
    """What the code assigned to in a library, as in ``Image.MAX_IMAGE_PIXELS = None``, with the value it has now."""
    found: dict[str, Callable[[], object]] = {}
    for namespace, text in code.items():
        for target in dict.fromkeys(_ASSIGNED.findall(text)):
            first, *path, name = target.split(".")
            root = vars(namespace).get(first)
            if not _is_of_library(root, modules):
                continue
            try:
                owner = reduce(getattr, path, root)
                value = vars(owner)[name] if isinstance(owner, type) or is_module(owner) else getattr(owner, name)
            except Exception:  # that line has not run
                continue
            modules.patched.add((id(owner), name))
            found[target] = partial(_assign, root, path, name, value)
    return found


def _read(module: ModuleType) -> str:
    try:
        with open(vars(module).get("__file__") or "", encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _is_of_library(thing: Any, modules: LoadedModules) -> bool:
    if is_module(thing):
        return not modules.is_own(thing.__name__)
    if issubclass(type(thing), type):
        return bool(modules.home_of(thing))
    return type(thing).__module__ != "builtins" and bool(modules.constant(thing, str(type(thing).__module__)))


def _assign(root: Any, path: list[str], name: str, value: object) -> None:
    setattr(reduce(getattr, path, root), name, value)
