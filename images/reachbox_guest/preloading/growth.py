"""Makes a template from a leaner one: a fork loads the rest, and leaves out whatever is not safe to share."""

import os
import signal
import sys
from collections.abc import Callable

from reachbox_guest import syscalls

_SECONDS_A_STEP = 60
_DONE = "done"
_MISHAPS_A_PACKAGE = 2  # each costs a new start, so after these the rest of its modules are left out too

Guard = Callable[[str, Callable[[], object]], None]  # takes a step's name, and does the step or leaves it out

_unsafe: set[str] = set()  # a template's descendants inherit this


def grow(load: Callable[[Guard], None]) -> None:
    """Call this in a fork. It returns in a fork of that, once ``load`` has been through there with no mishap."""
    while True:
        progress, report = os.pipe()
        if not (pid := os.fork()):
            os.close(progress)
            _attempt(load, report)
            return
        os.close(report)
        last = ""
        with open(progress, encoding="utf-8") as steps:
            for line in steps:
                if (last := line.strip()) == _DONE:
                    os._exit(0)
        os.waitpid(pid, 0)
        if not last:
            os._exit(1)
        _unsafe.add(last)


def _attempt(load: Callable[[Guard], None], report: int) -> None:
    output = syscalls.memfd_create("output")
    os.dup2(output, 1)
    os.dup2(output, 2)
    known, path = _descriptors(), [*sys.path]

    def guard(name: str, step: Callable[[], object]) -> None:
        """A step that prints, crashes, hangs, adds to the path or leaves a thread or a file open ends this attempt."""
        package = name.partition(".")[0]
        if name in _unsafe or sum(step.partition(".")[0] == package for step in _unsafe) >= _MISHAPS_A_PACKAGE:
            return
        os.write(report, f"{name}\n".encode())
        signal.alarm(_SECONDS_A_STEP)
        step()
        if os.fstat(output).st_size or sys.path != path or not _is_forkable(known):
            os._exit(1)
        signal.alarm(0)
        os.write(report, b"\n")

    try:
        load(guard)
    except BaseException:
        os._exit(1)
    os.dup2(0, 1)
    os.dup2(0, 2)
    os.write(report, f"{_DONE}\n".encode())
    os.close(report)
    os.close(output)


def _is_forkable(known: set[str]) -> bool:
    """At a fork, OpenBLAS stops its threads until they are next used, and matplotlib's child closes its fonts."""
    if _has_one_thread() and _descriptors() <= known:
        return True
    if not (pid := os.fork()):
        os._exit(not _descriptors() <= known)
    if os.waitpid(pid, 0)[1] or not _has_one_thread():
        return False
    known |= _descriptors()
    return True


def _has_one_thread() -> bool:
    return len(os.listdir("/proc/self/task")) == 1


def _descriptors() -> set[str]:
    """What they lead to."""
    paths = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
    return {os.readlink(path) for path in paths if os.path.lexists(path)}
