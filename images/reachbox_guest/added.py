"""Puts what pip has added to the container on the path of an interpreter, which may have been running since before.

Each installation is a numbered folder that never changes, so a library that is loaded keeps the files it came from.
"""

import os
import site
import sys

from reachbox_guest import ADDED, layout

_NOTICE = (
    "reachbox: this interpreter had loaded {} before pip replaced it, so it cannot use what pip added from then on. "
    "Run this code in a new process or session.\n"
)
_ROOTS = (f"{layout.ENVIRONMENT}/", f"{ADDED}/")

_taken = 0
_left_out: "_LeftOut | None" = None


class _LeftOut:
    """The last finder of an interpreter that cannot take an installation. It says why an import is about to fail."""

    def __init__(self, loaded: list[str]) -> None:
        self._notice = _NOTICE.format(", ".join(loaded)).encode(errors="replace")

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        later = installations()[_taken:] if path is None else []
        if any(name in _names(site_packages(folder)) for folder in later):
            os.write(2, self._notice)


def installations() -> list[str]:
    """The folders that pip has added, oldest first."""
    folders: list[str] = []
    while os.path.isdir(folder := f"{ADDED}/{len(folders) + 1}"):
        folders.append(folder)
    return folders


def site_packages(folder: str) -> str:
    return f"{folder}/lib/python3.{sys.version_info.minor}{'t' * ('t' in sys.abiflags)}/site-packages"


def adopt() -> None:
    """An installation is taken whole or not at all, and each builds on those before it."""
    global _taken, _left_out
    while not _left_out and os.path.isdir(folder := site_packages(f"{ADDED}/{_taken + 1}")):
        if loaded := sorted(filter(_is_loaded, _names(folder))):
            sys.meta_path.append(_left_out := _LeftOut(loaded))
            return
        _taken += 1  # first, since a .pth file may import
        installed = (index for index, entry in enumerate(sys.path) if str(entry).startswith(_ROOTS))
        sys.path.insert(next(installed, len(sys.path)), folder)
        site.addsitedir(folder)


def install(requirements: list[str]) -> None:
    """Run pip ahead of a script or cell. That goes on whatever pip says, as it would after ``!pip``."""
    command = [f"{layout.ENVIRONMENT}/bin/pip", "install", "--quiet", *requirements]
    os.waitpid(os.posix_spawn(command[0], command, {}), 0)


def _names(folder: str) -> set[str]:
    return {name.partition(".")[0] for name in os.listdir(folder)}


def _is_loaded(name: str) -> bool:
    """By the code, or ahead of it. A namespace package has no file, and takes in new parts by itself."""
    ahead = getattr(getattr(sys.modules[__package__], "import_graph", None), "modules", {})
    return str(getattr(sys.modules.get(name) or ahead.get(name), "__file__", "")).startswith(_ROOTS)
