"""Saves a session's state as bytes, and loads it into another container's ``__main__``."""

import linecache
import pickle
from collections.abc import Collection
from types import ModuleType
from typing import Any

from reachbox_guest.snapshot.state_file import Refused, Write, read_state, write_state

__all__ = ["Refused", "Report", "load", "save"]

# `skipped`: name -> why. `modules`: what loading imports. `notes`: what `save` was given.
Report = dict[str, Any]


def save(main: ModuleType, write: Write, *, notes: Any = None, private: Collection[str] = ()) -> Report:
    """``notes`` is any JSON value, for whoever loads. ``private`` names environment variables to leave out."""
    cloudpickle = __import__("cloudpickle")
    variables, skipped = {}, {}
    for name, value in [*vars(main).items()]:
        try:
            if not name.startswith("__"):
                cloudpickle.dumps(value, 5, lambda _: None)
                variables[name] = value
        except Exception as error:
            skipped[name] = str(error)
    buffers: list[memoryview] = []
    data = cloudpickle.dumps(variables, 5, lambda buffer: buffers.append(buffer.raw()))
    modules = [value.__name__ for value in variables.values() if isinstance(value, ModuleType)]
    report = {"skipped": skipped, "modules": modules, "notes": notes}
    cells = {name: entry for name, entry in linecache.cache.items() if name.startswith("<cell ")}
    write_state(write, {"report": report, "cells": cells}, [data], buffers)
    return report


def load(main: ModuleType, descriptor: int) -> Report:
    """The caller may close ``descriptor`` afterwards. The file must never change."""
    index, file, buffers = read_state(descriptor)
    try:
        vars(main).update(pickle.load(file, buffers=buffers))
    except Exception as error:
        raise Refused(f"{type(error).__name__}: {error}") from None
    linecache.cache.update(index["cells"])
    report: Report = index["report"]
    return report
