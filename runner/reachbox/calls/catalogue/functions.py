"""Finds the Python functions that a tool file names, as ``file.py:function`` or ``package.module:function``."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from reachbox.calls.values import digest
from reachbox.files import Stamp, stamp


class Functions:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[Path, ModuleType] = {}
        self.stamps: dict[Path, Stamp] = {}

    def find(self, reference: str) -> Callable[..., Any]:
        home, _, name = reference.rpartition(":")
        if not home:
            raise ValueError(f"{reference!r} must look like guards.py:check or package.module:check")
        try:
            module = self._from_file(self._folder / home) if home.endswith(".py") else import_module(home)
        except (Exception, SystemExit) as error:
            raise ValueError(f"cannot load {home}: {type(error).__name__}: {' '.join(str(error).split())}") from None
        function: Callable[..., Any] | None = getattr(module, name, None)
        if not callable(function):
            raise ValueError(f"{home} has no function {name!r}")
        return function

    def _from_file(self, path: Path) -> ModuleType:
        if path not in self._modules:
            self.stamps[path] = stamp(path)
            module = ModuleType(f"reachbox_file_{digest(path)}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = module  # dataclasses look their module up
            # Not imported, because cached bytecode hides an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
            self._modules[path] = module
        return self._modules[path]
