"""Puts what pip has added to the container on the path of an interpreter, which may have been running since before.

Each installation is a numbered folder that never changes, so a library that is loaded keeps the files it came from.
"""

import os
import site
import sys

from reachbox_guest import ADDED, layout

_NOTICE = (
    "reachbox: this interpreter had loaded {} before pip replaced it, so it goes on without what pip added from then "
    "on. A new process has all of that.\n"
)
_ROOTS = (f"{layout.ENVIRONMENT}/", f"{ADDED}/")

_taken = 0
_is_behind = False


def site_packages(folder: str) -> str:
    return f"{folder}/lib/python3.{sys.version_info.minor}{'t' * ('t' in sys.abiflags)}/site-packages"


def adopt() -> None:
    """An installation is taken whole or not at all, and each builds on those before it."""
    global _taken, _is_behind
    while not _is_behind and os.path.isdir(folder := site_packages(f"{ADDED}/{_taken + 1}")):
        if loaded := sorted(filter(_is_loaded, {name.partition(".")[0] for name in os.listdir(folder)})):
            _is_behind = True
            os.write(2, _NOTICE.format(", ".join(loaded)).encode(errors="replace"))
            return
        _taken += 1  # first, since a .pth file may import
        installed = (index for index, entry in enumerate(sys.path) if str(entry).startswith(_ROOTS))
        sys.path.insert(next(installed, len(sys.path)), folder)
        site.addsitedir(folder)


def install(requirements: list[str]) -> None:
    """Run pip ahead of a script or cell. That goes on whatever pip says, as it would after ``!pip``."""
    command = [f"{layout.ENVIRONMENT}/bin/pip", "install", "--quiet", *requirements]
    os.waitpid(os.posix_spawn(command[0], command, {}), 0)


def _is_loaded(name: str) -> bool:
    """By the code, or ahead of it. A namespace package has no file, and takes in new parts by itself."""
    ahead = getattr(getattr(sys.modules[__package__], "import_graph", None), "modules", {})
    return str(getattr(sys.modules.get(name) or ahead.get(name), "__file__", "")).startswith(_ROOTS)
