"""Carries what the session changed of its process: the environment, the import path and the working folder."""

import os
import sys
import time
from collections.abc import Collection
from typing import Any

from reachbox_guest import layout, staleness
from reachbox_guest.snapshot.modules import INSTALLED


def capture(private: Collection[str], cells: str) -> dict[str, Any]:
    usual = layout.variables(os.environ.get("PYTHON_CPU_COUNT", "1"))  # type: ignore[arg-type]
    changed = {name: value for name, value in os.environ.items() if usual.get(name) != value and value != layout.TRUST}
    variables = dict.fromkeys(usual.keys() - os.environ.keys()) | changed
    path = [os.fspath(entry) for entry in sys.path if isinstance(entry, str)]
    first = next((at for at, entry in enumerate(path) if entry.startswith(INSTALLED)), len(path))
    os.umask(mask := os.umask(0o022))
    return {
        "variables": {name: value for name, value in variables.items() if name not in private},
        "named": [name for name in changed if name in cells],
        "path": (path[:first], [entry for entry in path[first:] if not entry.startswith(INSTALLED)]),
        "folder": _folder(),
        "umask": mask,
    }


def restore(process: dict[str, Any]) -> None:
    variables = process["variables"]
    _set({name: value for name, value in variables.items() if name in process["named"]})
    with staleness.overlooking_changes():  # libraries set the rest, which is no cause to load them again
        _set(variables)
    if "TZ" in variables:
        time.tzset()
    before, after = process["path"]
    sys.path[:] = [*before, *(entry for entry in sys.path if entry.startswith(INSTALLED)), *after]
    os.umask(process["umask"])
    if folder := process["folder"]:
        os.makedirs(folder, exist_ok=True)  # it may be outside /work, or be an empty one that a workspace did not keep
        os.chdir(folder)


def _set(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None
