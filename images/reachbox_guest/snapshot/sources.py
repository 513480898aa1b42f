"""Carries the text of the cells, for tracebacks, and reads from it what the session imported and patched."""

import linecache
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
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


def text_of(sources: Sources) -> str:
    return "\n".join(map("".join, sources.values()))


def imports(text: str, modules: LoadedModules) -> list[str]:
    """The libraries that were imported by name, in that order. One may have been only for what it does to another."""
    names = _DOTTED.findall(" ".join(line for line in text.splitlines() if "import" in line))
    for package, members in _FROM.findall(text):
        names += [f"{package}.{member}" for member in _DOTTED.findall(members)]
    for namespace in (modules.main, *modules.own):
        for value in [*vars(namespace).values()]:
            if is_module(value) and is_registered(value):
                names += _with_submodules(value, deep=namespace is not modules.main)
    found = (name for name in dict.fromkeys(names) if getattr(sys.modules.get(name), "__spec__", None))
    return [name for name in found if not modules.is_own(name) and modules.is_importable(name)]


def patches(text: str, modules: LoadedModules) -> Iterator[tuple[str, Callable[[], object]]]:
    """What cells assigned to in a library, as in ``Image.MAX_IMAGE_PIXELS = None``, with the value that it has now."""
    for target in dict.fromkeys(_ASSIGNED.findall(text)):
        first, *path, name = target.split(".")
        owner = root = vars(modules.main).get(first)
        if root is None or not _is_of_library(root, modules):
            continue
        try:
            for step in path:
                owner = getattr(owner, step)
            value = vars(owner)[name] if isinstance(owner, type) or is_module(owner) else getattr(owner, name)
        except Exception:  # that line has not run
            continue
        modules.patched.add((id(owner), name))
        yield target, partial(_assign, root, path, name, value)


def _with_submodules(module: Any, deep: bool) -> list[str]:
    """The text of the session's own modules is not at hand, so there any submodule may have been asked for."""
    name, members = module.__name__, [*vars(module).items()] if deep else []
    return [name, *(f"{name}.{member}" for member, value in members if is_module(value) and member[0] != "_")]


def _is_of_library(thing: Any, modules: LoadedModules) -> bool:
    if is_module(thing):
        return not modules.is_own(thing.__name__)
    if issubclass(type(thing), type):
        return bool(modules.home_of(thing))
    return type(thing).__module__ != "builtins" and bool(modules.constant(thing, str(type(thing).__module__)))


def _assign(owner: Any, path: list[str], name: str, value: object) -> None:
    for step in path:
        owner = getattr(owner, step)
    setattr(owner, name, value)
