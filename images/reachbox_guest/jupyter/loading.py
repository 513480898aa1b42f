"""Loads IPython, which a sandbox's own requirements may lack."""

import os
import sys
from _frozen_importlib_external import PathFinder

from reachbox_guest import layout

TYPE_CHECKING = False  # importing `typing` could itself load one of the script's files
if TYPE_CHECKING:
    from typing import Any

NEEDS_IPYTHON = (
    "{} needs IPython, which this sandbox lacks. Use plain Python (print, subprocess.run), "
    "or ask the operator to add ipython to the sandbox's requirements."
)


def has_ipython() -> bool:
    return "IPython" in sys.modules or PathFinder.find_spec("IPython") is not None


def load(module: str, *, needed_for: str | None = None) -> "Any":
    """As a notebook's kernel does, out of reach of a ``code.py`` or a ``random.py`` among the script's files.

    ``needed_for`` names what the script did, if the module needs IPython.
    """
    if needed_for and not has_ipython():
        raise ModuleNotFoundError(NEEDS_IPYTHON.format(needed_for), name="IPython")
    own = [(at, folder) for at, folder in enumerate(sys.path) if _is_scripts(folder)]
    for at, _ in reversed(own):
        del sys.path[at]
    try:
        return __import__(module, fromlist=["__name__"])
    finally:
        for at, folder in own:  # one by one, since an import may add the folder of what pip has installed
            sys.path.insert(at, folder)


def _is_scripts(folder: object) -> bool:
    return isinstance(folder, str) and (not os.path.isabs(folder) or folder.startswith(layout.WORK))
