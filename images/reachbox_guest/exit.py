"""Ends a script's process as Python would, without the cost of taking a preloaded interpreter apart.

Python's own exit does the first half: it joins threads, calls ``atexit`` handlers, flushes, stops daemon threads and
collects garbage. `_TakeOver` steps in where it would start on the modules, and releases only what is the script's.
"""

import _signal as signal  # type: ignore[import-not-found]
import _thread
import gc
import os
import sys
from collections.abc import Iterator
from itertools import compress, filterfalse, islice
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from reachbox_guest import buffers, displays, import_graph, layout, notebook, stack, syscalls


def finish(code: int, pid: int) -> NoReturn:
    """``pid`` is the script's first process."""
    # The last of the attributes of `sys` that Python clears before the modules.
    vars(sys)["__interactivehook__"] = _TakeOver(code, pid)
    stack.at_bottom(syscalls.exit_python, code)
    raise AssertionError


def warm_up() -> None:
    """The steps that only look. Taken ahead of a run, they save a short script 10 of its 55 page faults."""
    any(map(_has_finalizer, {*map(type, gc.get_objects())}))
    _script_modules()
    _clear_namespaces(set())
    _has_children()
    syscalls.flush_c_streams()


class _TakeOver:
    def __init__(self, code: int, pid: int) -> None:
        self._code, self._pid = code, pid
        self._spared = sys.path_importer_cache  # freeing it would touch a page for every few files of every library
        self._in_threads: set[int] = set()
        self._streams: list[Any] = []
        if _thread._count():  # a daemon thread may be stopped with a file's lock held, and then it is too late
            self._in_threads = _namespaces_in_threads()
            buffers.flush_files(gc.get_objects())
            self._streams = buffers.unlock_streams()

    def __del__(self) -> None:
        code = self._code
        try:
            things = gc.get_objects()  # what was preloaded is frozen, so these are the script's
            if not _thread._count():
                buffers.flush_files(things + self._streams)
            code = code if buffers.flush_streams() else 120
            for name in ("stdin", "stdout", "stderr"):
                setattr(sys, name, getattr(sys, f"__{name}__", None))
            if os.getpid() == self._pid and (loaded := [*filter(_is_text, _loaded_since_fork())]):
                displays.report_imports(loaded)
            observed = any(map(_has_finalizer, {*map(type, things)}))
            del things
            _release_script(observed, self._in_threads)
            syscalls.flush_c_streams()
            buffers.flush_streams()
            if self._code == notebook.INTERRUPTED:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                os.kill(os.getpid(), signal.SIGINT)
            if os.getpid() == self._pid and not _has_children():  # else another process waits for its pipes to close
                # The kernel reports an exit only after it has freed the memory: 4 ms more for a groupby of 8.
                syscalls.leave_memory_to_a_sleeper()
        finally:
            os._exit(code)


def _release_script(observed: bool, in_threads: set[int]) -> None:
    """Let go of the script's objects, so that ``__del__`` runs, archives close and temporary files go."""
    names = _script_modules()
    addresses = {id(getattr(sys.modules.get(name), "__dict__", None)) for name in names}
    modules = sys.modules.copy() if observed else sys.modules
    if observed:
        sys.modules.clear()
        vars(sys)["meta_path"] = None  # from here on, nothing can be imported
    for name in names:
        modules.pop(name, None)
    gc.collect()
    if observed:
        sys.modules.update(modules)  # Python might never have called the rest, so they must not fail for want of these
    # What is left, a library still reaches, as `typing` does through a class in its cache. Python would free the
    # library too, and so call these finalizers while every global still has its value.
    if not _thread._count():
        if observed:
            _finalize([thing for thing in gc.get_objects() if _has_finalizer(type(thing))])
        _clear_namespaces(addresses)
    elif addresses.isdisjoint(in_threads):  # Python never frees what a daemon thread holds, such as a locked file
        _finalize([thing for thing in gc.get_objects() if type(getattr(type(thing), "__del__", None)) is FunctionType])


def _script_modules() -> list[str]:
    own = [name for name in _loaded_since_fork() if _is_scripts(sys.modules[name])]
    return ["__main__", "__mp_main__", *reversed(own)]


def _loaded_since_fork() -> Iterator[str]:
    """Those that the interpreter started with come first, and are passed over: touching one would copy its page."""
    latest = islice(reversed(sys.modules), max(len(sys.modules) - len(import_graph.STARTUP), 0))
    return filterfalse(import_graph.modules.__contains__, latest)


def _is_text(name: object) -> bool:
    return type(name) is str


def _is_scripts(module: object) -> bool:
    return type(module) is ModuleType and str(vars(module).get("__file__")).startswith((*layout.WRITABLE, layout.DATA))


def _has_finalizer(kind: type) -> bool:
    return kind is not _TakeOver and hasattr(kind, "__del__")


def _finalize(things: list[Any]) -> None:
    spared = set()
    for stream in (sys.stdout, sys.stderr):
        buffer = getattr(stream, "buffer", None)
        spared |= {id(stream), id(buffer), id(getattr(buffer, "raw", None))}
    for thing in things:
        if id(thing) not in spared and type(thing) is not _TakeOver:
            syscalls.call_finalizer(thing)


def _clear_namespaces(addresses: set[int]) -> None:
    """A compiled object with no finalizer, such as a database's connection, closes only as it is freed."""
    things = gc.get_objects()
    left = [thing for thing in compress(things, map(addresses.__contains__, map(id, things))) if type(thing) is dict]
    del things
    for namespace in left:
        for name in [*namespace] if "__builtins__" in namespace else ():
            if name != "__builtins__" and type(namespace[name]) is not ModuleType:
                namespace[name] = None
    if left:
        gc.collect()


def _namespaces_in_threads() -> set[int]:
    found = set()
    frame: Any
    for thread, frame in sys._current_frames().items():
        while frame and thread != _thread.get_ident():
            found.add(id(frame.f_globals))
            frame = frame.f_back
    return found


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
