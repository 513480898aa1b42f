"""Refuses a state that holds objects of another release of a library, whose insides may have changed."""

import sys
from collections.abc import Iterable

from reachbox_guest.snapshot.modules import imported, loaded
from reachbox_guest.snapshot.state_file import Refused


def capture(packages: Iterable[str]) -> dict[str, str]:
    libraries = (name for name in packages if name not in sys.stdlib_module_names)
    return {name: version for name in libraries if (version := _version(loaded(name)))}


def check(name: str, made_with: str) -> None:
    """A release that only fixes bugs is taken for the same."""
    version = _version(imported(name))
    if version.split(".")[:2] != made_with.split(".")[:2]:
        raise Refused(f"it holds objects of {name} {made_with}, and this sandbox has {version or 'another version'}")


def _version(module: object) -> str:
    version = getattr(module, "__dict__", {}).get("__version__")
    return str(version) if isinstance(version, str) else ""
