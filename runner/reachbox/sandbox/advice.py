"""What to tell whoever wrote a script that hit a limit, crashed, or left a file where it is lost."""

from collections.abc import Mapping

from reachbox.config.limits import Limits
from reachbox.sandbox.result import Result, Status

_ADVICE = {
    "time": "it was stopped after {timeout} s; do less in one run",
    "memory": "it reached the {memory} memory limit; read data in chunks or with fewer columns",
    "pids": "it reached the limit of {pids} processes and threads; use a smaller pool",
    "disk": "a folder filled up (/work holds {work}, /tmp {tmp}); delete files as you go, or write less",
    "output": "it printed or displayed too much, so part was left out; print a summary, or write a file",
}
_FIND_THE_LINE = "print as you go to find the step, or in Python call faulthandler.enable() first"
# By their numbers on Linux, whatever the host is.
_SIGNALS = {
    4: "it crashed on an instruction that this processor lacks (SIGILL); use another library for that step",
    6: f"it aborted (SIGABRT), as compiled code does on a fatal error; see the end of stderr, or {_FIND_THE_LINE}",
    7: "it crashed on a mapped file that was cut short or had no room (SIGBUS); read the file, and do not map it",
    8: f"it crashed on an arithmetic fault in compiled code (SIGFPE), such as a division by 0; {_FIND_THE_LINE}",
    9: "it was killed (SIGKILL) by itself or by a process that it started",
    11: (
        "it crashed with a segmentation fault (SIGSEGV), which comes of compiled code, a damaged input or very deep "
        f"recursion; {_FIND_THE_LINE}, and do that step another way"
    ),
}


def advice(result: Result, limits: Limits, remedies: Mapping[str, str] | None = None) -> dict[str, str]:
    """For each limit that was hit, or else a ``signal``: what happened, and what to try.

    How a limit can be raised depends on who is told, so ``remedies`` has the end of the sentence for each that can.
    """
    said = {}
    if result.limits_hit:
        spelt = {name: limits.describe(name) for name in vars(limits)}
        said = {hit: _ADVICE[hit].format_map(spelt) + (remedies or {}).get(hit, "") for hit in result.limits_hit}
    if result.killed and result.status == Status.ERROR and "memory" not in said:
        number = result.exit_code - 128
        said["signal"] = _SIGNALS.get(number, f"it was ended by signal {number}, which it or one of its children sent")
    return said


def lost_files(result: Result) -> list[str]:
    """The files that it left outside /work, but for those that it also put there."""
    if not result.outside_work:
        return []
    kept = {name.rpartition("/")[2] for name in (*result.files, *result.rewritten)}
    return [path for path in result.outside_work if path.rpartition("/")[2] not in kept]
