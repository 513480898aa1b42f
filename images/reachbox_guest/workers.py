"""Lets ``multiprocessing`` run what a session's cells define.

A worker that is spawned gets its functions by running the main script again. Cells are in no file, and running them
again would repeat what they did. A worker that is forked has the functions already.
"""

import sys
from types import FunctionType
from typing import Any


def prefer_fork(context: Any) -> None:
    """``context`` is the module ``multiprocessing.context``."""
    context._default_context._default_context = context._concrete_contexts["fork"]
    for process in (context.SpawnProcess, context.ForkServerProcess):
        process._Popen = staticmethod(_forking_if_needed(context, process._Popen))


def _forking_if_needed(context: Any, spawn: Any) -> Any:
    def start(process: Any) -> Any:
        defined = (thing for thing in vars(sys.modules["__main__"]).values() if isinstance(thing, FunctionType | type))
        if not any(thing.__module__ == "__main__" for thing in defined):
            return spawn(process)
        process._after_fork = context.ForkProcess._after_fork
        return context.ForkProcess._Popen(process)

    return start
