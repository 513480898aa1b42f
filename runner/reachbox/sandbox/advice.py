"""What to tell whoever wrote a script that hit a limit."""

from reachbox.config.limits import Limits
from reachbox.sandbox.result import Result

_ADVICE = {
    "time": "it was stopped after {timeout} s; do less in one run, or raise the timeout",
    "memory": "it reached the {memory} memory limit; read data in chunks or with fewer columns, or raise the limit",
    "pids": "it reached the limit of {pids} processes and threads; use a smaller pool",
    "disk": "a folder filled up (/work holds {work}, /tmp {tmp}); delete files as you go, or write less",
    "output": "it printed or displayed too much, so part was left out; print a summary, or write a file",
}


def advice(result: Result, limits: Limits) -> dict[str, str]:
    """For each limit that was hit: what happened, and what to try."""
    spelt = {name: limits.describe(name) for name in vars(limits)}
    return {limit: _ADVICE[limit].format_map(spelt) for limit in result.limits_hit}
