"""Adapts matplotlib as it is imported. A ``.pth`` file loads this into every interpreter in the container."""

import sys

TYPE_CHECKING = False  # importing typing would slow every interpreter's start
if TYPE_CHECKING:
    from typing import Any

_ADAPTED = ("matplotlib.font_manager", "matplotlib.pyplot")


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _ADAPTED:
            return None
        from importlib.machinery import PathFinder

        from reachbox_guest import figures

        spec: Any = PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: figures.adapt(module, execute)
        return spec


sys.meta_path.insert(0, _Finder)
