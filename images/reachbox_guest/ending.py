"""Ends a script's process as Python would, without the cost of taking a preloaded interpreter apart."""

import _io
import _signal as signal  # type: ignore[import-not-found]
import _thread
import atexit
import gc
import os
import sys
from itertools import compress
from typing import NoReturn

from reachbox_guest import layout, notebook, syscalls

_BUFFERED = frozenset((_io.TextIOWrapper, _io.BufferedWriter, _io.BufferedRandom))

# The modules that were loaded before the script: they hold nothing of its, so they need no farewell.
preloaded: set[str] = set()


def finish(code: int, main: notebook.MainModule) -> NoReturn:
    if threading := sys.modules.get("threading"):
        getattr(threading, "_shutdown", int)()
    atexit._run_exitfuncs()
    flush_files()
    del main.module
    if _thread._count() and code != notebook.INTERRUPTED:
        # Daemon threads would see their globals vanish. Only the interpreter's own exit can stop them first.
        syscalls.finalize_python(code)
    _release_script_modules()
    if not flush_files():
        code = 120
    if code == notebook.INTERRUPTED:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
    if os.getpid() == main.pid:  # not a child that the script forked, whose pipes have to close now
        # The kernel reports an exit only after it has freed the memory, which takes milliseconds with pandas loaded.
        syscalls.leave_memory_to_a_sleeper()
    os._exit(code)


def flush_files() -> bool:
    """Flush every file that is still open. What was preloaded is frozen, so the collector lists only the script's."""
    things = gc.get_objects()
    for file in compress(things, map(_BUFFERED.__contains__, map(type, things))):
        _flushed(file)
    syscalls.flush_c_streams()
    return flush_streams()


def flush_streams() -> bool:
    return all([_flushed(stream) for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)])  # noqa: C419


def _flushed(file: object) -> bool:
    try:
        file.flush()  # type: ignore[attr-defined]
    except OSError:
        return False
    except Exception:
        pass  # closed already, or not a file
    return True


def _release_script_modules() -> None:
    """Let go of the script's objects, so that ``__del__`` runs, archives close and temporary files go."""
    names = {"__main__", *(name for name in sys.modules.keys() - preloaded if _is_scripts(sys.modules[name]))}
    addresses = {id(getattr(sys.modules.pop(name, None), "__dict__", None)) for name in names}
    gc.collect()
    # What is left, a library still reaches through one of the script's classes or functions.
    left = [
        thing
        for thing in gc.get_objects()
        if id(thing) in addresses and type(thing) is dict and "__builtins__" in thing
    ]
    for namespace in left:
        for name in [*namespace]:
            if name != "__builtins__" and type(namespace[name]) is not type(sys):
                namespace[name] = None
    if left:
        gc.collect()


def _is_scripts(module: object) -> bool:
    return type(module) is type(sys) and str(vars(module).get("__file__")).startswith(layout.WRITABLE)
