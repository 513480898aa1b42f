"""Finds the entries that pickle but cannot be loaded, by loading them in a fork, where that changes nothing."""

import _signal as signal  # type: ignore[import-not-found]
import io
import marshal
import os
import select
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from reachbox_guest.snapshot.modules import LoadedModules
from reachbox_guest.snapshot.pickler import StatePickler, StateUnpickler
from reachbox_guest.snapshot.reduction import describe, package_of

_PATIENCE = 15.0  # seconds for one entry
_THREADED = ("polars", "pyarrow", "xgboost", "lightgbm", "torch")  # a fork lacks their threads, and would wait for them
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ACTIONS = ("socket.connect", "socket.sendto", "sqlite3.connect", "subprocess.Popen", "os.system", "os.posix_spawn")
_CHANGES = ("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.truncate", "os.link", "os.symlink", "os.kill")


class StateEntry(NamedTuple):
    label: str  # its name in the report
    value: Any  # a variable's, or the calls that restore a setting
    namespace: int | None = None  # for a variable: 0 is `__main__`, and the session's own modules follow
    name: str = ""
    deep: bool = False  # nested too deeply for pickle's own way


class _WouldAct(BaseException):
    """Loading would change something outside the fork, so the entry is given the benefit of the doubt."""


class _TrialPickler(StatePickler):
    def __init__(self, modules: LoadedModules, kept: list[Any]) -> None:
        super().__init__(modules)
        self._kept = kept

    def persistent_id(self, thing: object) -> object:
        if package_of(type(thing)) not in _THREADED:
            return super().persistent_id(thing)
        self._kept.append(thing)
        return len(self._kept) - 1


class _TrialUnpickler(StateUnpickler):
    kept: list[Any]

    def persistent_load(self, anchor: Any) -> Any:
        return self.kept[anchor] if isinstance(anchor, int) else super().persistent_load(anchor)


def failures(modules: LoadedModules, entries: list[StateEntry], doubtful: list[str]) -> dict[str, str]:
    """Why each of the ``doubtful`` entries that fails does so."""
    failed: dict[str, str] = {}
    while doubtful:
        verdicts = _verdicts(modules, entries, doubtful)
        failed |= {label: why for label, why in zip(doubtful, verdicts, strict=False) if why}
        doubtful = doubtful[len(verdicts) :]
    return failed


def _verdicts(modules: LoadedModules, entries: list[StateEntry], doubtful: list[str]) -> list[str]:
    """For the first of them at least. An empty one finds no fault."""
    try:
        reading, writing = os.pipe()
    except OSError:
        return [""] * len(doubtful)
    with open(reading, "rb", buffering=0) as pipe:
        try:
            if not (child := os.fork()):
                _try_all(modules, entries, doubtful, writing)
        except OSError:  # the session has used up its processes
            return [""] * len(doubtful)
        finally:
            os.close(writing)
        verdicts: list[str] = []
        try:
            waiting = select.poll()
            waiting.register(pipe, select.POLLIN)
            while len(verdicts) < len(doubtful):
                if not waiting.poll(_PATIENCE * 1000):
                    return [*verdicts, f"loading it again did not finish in {_PATIENCE:.0f} s"]
                try:
                    verdicts.append(str(marshal.load(pipe)))
                except (EOFError, ValueError):
                    return [*verdicts, "loading it again ended the interpreter"]
            return verdicts
        finally:
            _end(child)


def _end(child: int) -> None:
    try:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    except OSError:  # the session reaps its children itself
        return


def _try_all(modules: LoadedModules, entries: list[StateEntry], doubtful: list[str], pipe: int) -> NoReturn:
    try:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for number in (0, 1, 2):
            os.dup2(nowhere, number)
        sys.addaudithook(_refuse_to_act)
        for verdict in _try_each(modules, entries, set(doubtful)):
            os.write(pipe, marshal.dumps(verdict))
    finally:
        os._exit(0)


def _try_each(modules: LoadedModules, entries: list[StateEntry], doubtful: set[str]) -> Iterator[str]:
    """Each sees only the variables that will have been loaded before it."""
    namespaces = [modules.main, *modules.own]
    whole = [{**vars(namespace)} for namespace in namespaces]
    loaded = [{name: value for name, value in variables.items() if str(name)[:2] == "__"} for variables in whole]
    kept: list[Any] = []  # also the copies, whose `__del__` must not run

    def show(variables: list[dict[str, Any]]) -> None:
        for namespace, each in zip(namespaces, variables, strict=True):
            vars(namespace).clear()
            vars(namespace).update(each)

    for entry in entries:
        if entry.label in doubtful:
            try:
                show(whole)
                (pickler := _TrialPickler(modules, kept)).add(entry.value, deep=entry.deep)
                show(loaded)
                unpickler = _TrialUnpickler(io.BytesIO(b"".join(pickler.pieces)), pickler.buffers, namespaces)
                unpickler.kept = kept
                kept.append(unpickler)
                unpickler.load()
                yield ""
            except _WouldAct:
                yield ""
            except BaseException as error:
                yield f"loading it again fails with {describe(error)}"
        if entry.namespace is not None:
            loaded[entry.namespace][entry.name] = entry.value


def _refuse_to_act(event: str, arguments: tuple[Any, ...]) -> None:
    if (
        event in _ACTIONS
        or event in _CHANGES
        or (event == "open" and arguments[2] & _WRITING and arguments[0] != os.devnull)
    ):
        raise _WouldAct
