"""Warnings about a script's use of a library, which name the script's own line."""

import sys
import warnings


def warn(message: str, library: str, category: type[Warning] = UserWarning) -> None:
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in (library, "reachbox_guest"):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
