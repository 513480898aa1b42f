"""Spares the checks for shadowed modules a listing of /work, which in a large mounted workspace outlasts a script."""

import os
import time

from reachbox_guest import layout

_AGE_NS = 50_000_000  # more than a tick of the clock that stamps files
_SUFFIXES = (".py", ".pyc", ".so")

_names: list[str] = []
_changed_at: int | None = None


def may_be_imported(file: str) -> bool:
    """Or be read by a library as it loads. So may any folder."""
    return file.endswith(_SUFFIXES) or file == "matplotlibrc"


def expect(names: list[str]) -> None:
    """All such names in /work are among these, until something is added to it."""
    global _names, _changed_at
    _names, _changed_at = names, time.time_ns() - _AGE_NS
    os.utime(layout.WORK, ns=(_changed_at, _changed_at))


def names_in(folder: str) -> list[str]:
    """At least those that may be imported."""
    if _changed_at and folder == layout.WORK and os.stat(folder).st_mtime_ns == _changed_at:
        return _names
    return os.listdir(folder)
