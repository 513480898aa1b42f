"""Carries out a template's steps: the import of a module, or the imports and the rehearsal of a topic."""

import ast
import atexit
import contextlib
import contextvars
import io
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from reachbox_guest import import_graph, notebook, side_effects, warmup
from reachbox_guest.preloading import topics

_TOPICS = topics.table()


def imports(step: str) -> list[str]:
    """Statements, each of which imports one module."""
    if step not in _TOPICS:
        return [f"import {step}"]
    statements: Any = ast.parse(_paragraphs(step)[0]).body
    return [
        f"from {statement.module} import {name.name}" if hasattr(statement, "module") else f"import {name.name}"
        for statement in statements
        for name in statement.names
    ]


def run_import(statement: str) -> None:
    """As a script's own, since Python shows a deprecated module's warning there. What it sets in its context waits."""
    (context := contextvars.Context()).run(exec, statement, {"__name__": "__main__"})
    for variable, value in context.items():
        # `decimal` sets its variable on a mere look, and that must not later replace the script's own settings.
        if variable.name != "decimal_context" or (value.prec, value.rounding) != (28, "ROUND_HALF_EVEN"):
            side_effects.hold(statement.split()[1], partial(variable.set, value))


def is_standard(step: str) -> bool:
    return all(statement.split()[1].partition(".")[0] in sys.stdlib_module_names for statement in imports(step))


def is_topic(step: str) -> bool:
    return step in _TOPICS


def is_repeatable(step: str) -> bool:
    """Whether it has a rehearsal that a script cannot notice."""
    return is_topic(step) and not _TOPICS[step].keeps_state


def play(topic: str, until: Callable[[], bool]) -> set[str]:
    """Returns the modules that the libraries imported as they worked, which their caches may now hold."""
    namespace = {"__name__": "__main__", "print": partial(print, file=io.StringIO())}
    first, *rest = _paragraphs(topic)
    before, context = None, contextvars.Context()  # `decimal`, for one, keeps its state in a context
    with contextlib.suppress(Exception):  # another version of a library may lack what is used here
        exec(first, namespace)
        before = {*sys.modules}
        try:
            for paragraph in rest:
                if not until():
                    context.run(exec, paragraph, namespace)
        finally:
            exec(_TOPICS[topic].tidy, namespace)
    if tempfile := import_graph.modules.get("tempfile"):
        tempfile.tempdir = tempfile._name_sequence = None
    return sys.modules.keys() - before if before else set()


def play_as_script(topic: str) -> None:
    """In a throwaway process."""
    with silenced():
        warmup.plain()
        notebook.MainModule().run_source(_TOPICS[topic].code.encode(), "<rehearsal>")
        atexit._run_exitfuncs()


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    kept, sink = {number: os.dup(number) for number in (1, 2)}, os.open(os.devnull, os.O_WRONLY)
    for number in kept:
        os.dup2(sink, number)
    try:
        yield
    finally:
        for number, copy in kept.items():
            os.dup2(copy, number)
            os.close(copy)
        os.close(sink)


def _paragraphs(topic: str) -> list[str]:
    return _TOPICS[topic].code.split("\n\n")
