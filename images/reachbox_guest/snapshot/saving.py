"""Gathers the session's entries, leaves out those that cannot be carried, and writes the rest."""

from collections.abc import Collection
from types import FunctionType, MethodType, ModuleType
from typing import Any

from reachbox_guest import meters
from reachbox_guest.snapshot import left_behind, library_state, process, sources, trial, versions
from reachbox_guest.snapshot.modules import LoadedModules, is_module, is_registered
from reachbox_guest.snapshot.pickler import TOO_DEEP, StatePickler, undisturbed
from reachbox_guest.snapshot.reduction import Uncarried, describe
from reachbox_guest.snapshot.state_file import Write, write_state
from reachbox_guest.snapshot.trial import StateEntry

# `skipped`: name -> why. `modules`: what loading imports. `notes`: what `save` was given.
# `get_ipython`: whether `__main__` had that function, which belongs to whoever runs the cells.
Report = dict[str, Any]

_OF_INTERPRETER = ("__builtins__", "__warningregistry__")
_OF_MAIN = ("__name__", "__file__", "__cached__", "__loader__", "__spec__", "__package__")
_GROWTH = 40  # the most memory that a byte of a pickle takes, as a rule, to be made again and loaded


def save(main: ModuleType, write: Write, *, notes: Any = None, private: Collection[str] = ()) -> Report:
    """``notes`` is any JSON value, for whoever loads. ``private`` names environment variables to leave out."""
    modules, cells = LoadedModules(main), sources.capture()
    code = sources.texts(cells, modules)
    text = "\n".join(code.values())
    surroundings = process.capture(private, text)
    settings, skipped = _library_entries()
    with undisturbed():
        settings += [StateEntry(label, [call]) for label, call in sources.patches(code, modules).items()]
        pickler, entries = _pickle_what_can_be(modules, settings, skipped)
        skipped.update(left_behind.find(modules, text))
        imports = sources.imports(code, modules)
    needed = [*dict.fromkeys([*imports, *sorted(pickler.imports)])]
    report = {
        "skipped": skipped,
        "modules": [name for name in needed if name.partition(".")[0] not in ("builtins", "reachbox_guest")],
        "notes": notes,
        "get_ipython": _is_shells("get_ipython", vars(main).get("get_ipython")),
    }
    index = {
        "report": report,
        "versions": versions.capture(name for name in pickler.packages if not modules.is_own(name)),
        "process": surroundings,
        "sources": cells,
        "imports": imports,
        "own": [(module.__name__, is_registered(module)) for module in modules.own],
        "entries": [(entry.label, entry.namespace, entry.name) for entry in entries],
        "order": [[name for name in vars(module) if type(name) is str] for module in (main, *modules.own)],
    }
    write_state(write, index, pickler.pieces, pickler.buffers)
    return report


def _library_entries() -> tuple[list[StateEntry], dict[str, str]]:
    entries, skipped = [], {}
    for label, reading in library_state.settings():
        try:
            if calls := [*reading]:
                entries.append(StateEntry(label, calls))
        except Exception as error:
            skipped[label] = f"reading it failed with {describe(error)}"
    return entries, skipped


def _pickle_what_can_be(
    modules: LoadedModules, settings: list[StateEntry], skipped: dict[str, str]
) -> tuple[StatePickler, list[StateEntry]]:
    tried: set[str] = set()
    deep: set[str] = set()
    while True:
        entries = [entry for entry in (*_variables(modules), *settings) if entry.label not in skipped]
        entries = [entry._replace(deep=True) if entry.label in deep else entry for entry in entries]
        pickler, failed, doubtful = _pickle(modules, entries)
        if deeper := {label for label, why in failed.items() if why == TOO_DEEP} - deep:
            deep |= deeper
            continue
        if not failed:
            failed = trial.failures(modules, entries, [label for label in doubtful if label not in tried])
            tried.update(doubtful)
        if not failed:
            return pickler, entries
        del pickler
        owners = {entry.label: modules.own[entry.namespace - 1] for entry in entries if entry.namespace}
        again = {label: owners[label] for label in failed if label in owners}
        again = {label: module for label, module in again.items() if modules.import_again(module)}
        for label, module in again.items():
            skipped[label] = f"{failed[label]}; so {module.__name__} is imported again, and its variables start afresh"
        if not again:  # or what failed with a module's variable may do without it
            skipped |= failed


def _pickle(modules: LoadedModules, entries: list[StateEntry]) -> tuple[StatePickler, dict[str, str], list[str]]:
    """The pickler has them all only if none failed."""
    pickler, failed, doubtful = StatePickler(modules), {}, []
    for entry in entries:
        pieces, buffers = len(pickler.pieces), len(pickler.buffers)
        try:
            pickler.add(entry.value, deep=entry.deep)
        except Uncarried as error:
            pickler, failed[entry.label] = StatePickler(modules), str(error)
            continue
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"It was saving {entry.label}.")
            raise
        if pickler.doubtful and _has_room_for_trial(pickler.pieces[pieces:], pickler.buffers[buffers:]):
            doubtful.append(entry.label)
    return pickler, failed, doubtful


def _has_room_for_trial(pieces: list[bytes], buffers: list[memoryview]) -> bool:
    needed = _GROWTH * sum(map(len, pieces)) + sum(map(len, buffers))
    return needed < 2**23 or needed < meters.free_memory()


def _variables(modules: LoadedModules) -> list[StateEntry]:
    """Definitions and constants come first, since the code that loads an object may use them."""
    entries = []
    for number, module in [*enumerate(modules.own, 1), (0, modules.main)]:
        prefix, unwanted = (f"{module.__name__}.", _OF_INTERPRETER) if number else ("", (*_OF_INTERPRETER, *_OF_MAIN))
        for name, value in [*vars(module).items()]:
            if type(name) is str and name not in unwanted and not _is_shells(name, value):
                entries.append(StateEntry(prefix + name, value, number, name))
    return sorted(entries, key=lambda entry: _rank(entry.value))


def _rank(value: object) -> int:
    if is_module(value) or type(value) in (bool, int, float, str, bytes, type(None)):
        return 0
    return 1 if issubclass(type(value), FunctionType | type) else 2


def _is_shells(name: str, value: object) -> bool:
    return name == "get_ipython" and type(value) is MethodType
