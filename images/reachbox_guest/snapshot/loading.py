"""Loads a state into a new interpreter's ``__main__``: all of it, or none of its variables."""

import builtins
import sys
import warnings
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from reachbox_guest.snapshot import library_state, process, sources, versions
from reachbox_guest.snapshot.modules import imported
from reachbox_guest.snapshot.pickler import StateUnpickler, undisturbed
from reachbox_guest.snapshot.reduction import describe
from reachbox_guest.snapshot.saving import Report
from reachbox_guest.snapshot.state_file import Refused, read_state


def load(main: ModuleType, descriptor: int) -> Report:
    """The caller may close ``descriptor`` afterwards. The file must never change."""
    index, file, buffers = read_state(descriptor)
    namespaces = [main, *(ModuleType(name) for name, _ in index["own"])]
    registered = {name: module for (name, listed), module in zip(index["own"], namespaces[1:], strict=True) if listed}
    before = {**vars(main)}
    sys.modules.update(registered)
    try:
        with undisturbed():
            settings = _load_entries(StateUnpickler(file, buffers, namespaces), index)
    except BaseException:
        _replace(vars(main), before)
        for name in registered:
            sys.modules.pop(name, None)
        raise
    for module, order in zip(namespaces, index["order"], strict=True):
        variables = vars(module)
        variables.setdefault("__builtins__", vars(builtins))
        _replace(variables, {sys.intern(name): variables[name] for name in order if name in variables} | variables)
    sources.restore(index["sources"])
    report: Report = index["report"]
    report["skipped"] |= _apply(settings)
    return report


def _load_entries(unpickler: StateUnpickler, index: dict[str, Any]) -> dict[str, list[Any]]:
    """Sets the variables, and gives the calls for each setting."""
    settings, step = {}, "its working folder"
    try:
        process.restore(index["process"])
        for step in index["imports"]:
            imported(step)
        for step, version in index["versions"].items():
            versions.check(step, version)
        for step, namespace, name in index["entries"]:
            if namespace is None:
                settings[step] = unpickler.load()
            else:
                vars(unpickler.namespaces[namespace])[sys.intern(name)] = unpickler.load()
    except (KeyboardInterrupt, Refused):
        raise
    except BaseException as error:
        raise Refused(f"loading {step} failed with {describe(error)}") from None
    return settings


def _apply(settings: dict[str, list[Any]]) -> dict[str, str]:
    """Why each that cannot be set again fails. That is no reason to lose the variables."""
    failed = {}
    for label, calls in settings.items():
        for call in calls:
            try:
                with warnings.catch_warnings(action="ignore") if label != library_state.FILTERS else nullcontext():
                    call()
            except Exception as error:
                failed[label] = f"setting it again failed with {describe(error)}"
    return failed


def _replace(variables: dict[str, Any], new: dict[str, Any]) -> None:
    variables.clear()
    variables.update(new)
