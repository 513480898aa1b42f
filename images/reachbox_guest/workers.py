"""Lets ``multiprocessing`` run what a session's cells define, or a script that has magics or a snapshot.

A worker that is spawned gets its functions by running the main script again. Cells are in no file, and running them
again would repeat what they did; magics are not Python. A worker that is forked has the functions already.
"""

import sys
from types import FunctionType
from typing import Any

from reachbox_guest import hooks, import_graph

_CONTEXT = "multiprocessing.context"


def prefer_fork() -> None:
    if _CONTEXT not in hooks.after_import:
        hooks.after_import[_CONTEXT] = _adapt_context
        if context := import_graph.modules.get(_CONTEXT) or sys.modules.get(_CONTEXT):
            _adapt_context(context)


def _adapt_context(context: Any) -> None:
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
