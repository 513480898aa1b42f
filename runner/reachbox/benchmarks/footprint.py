"""The memory of a runner in this process, as proportional set size (PSS), which counts a shared page once."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import psutil

from reachbox.benchmarks.figures import Figure
from reachbox.errors import Unavailable
from reachbox.sandbox.backends.docker import client, leftovers
from reachbox.units import MIB

_BUDGET_MIB = 600


class Footprint:
    """Make it before the runner. Processes and containers that were there already are not counted."""

    def __init__(self, backend: str) -> None:
        self._processes = _children if backend == "native" else _in_containers
        self._others = set(self._processes())

    def figure(self, name: str, limit: float | None = None) -> Figure:
        own, rest, count = self._read()
        figure = Figure.under(f"{name} (PSS)", own + rest, "MiB", limit)
        return replace(figure, note=f"{own:.0f} in the caller's process, {rest:.0f} in {count} others")

    def against_budget(self, name: str) -> Figure:
        """``sandbox.preload_memory`` covers every process but the caller's."""
        own, rest, count = self._read()
        figure = Figure.under(f"{name} (PSS)", rest, "MiB", _BUDGET_MIB)
        return replace(figure, note=f"in {count} processes; the caller's has {own:.0f} more")

    def _read(self) -> tuple[float, float, int]:
        if not (processes := set(self._processes()) - self._others):
            raise Unavailable("the runner's processes are not on this machine")
        try:
            return _mib([psutil.Process()]), _mib(processes), len(processes)
        except psutil.AccessDenied:
            raise Unavailable("only root can read the memory of the runner's processes") from None


def _children() -> Iterable[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _in_containers() -> Iterator[psutil.Process]:
    with client.connect() as api:
        labelled = api.containers(filters={"label": leftovers.LABEL})
    ours = [each["Id"] for each in labelled if each["Labels"][leftovers.LABEL].split()[1:2] == [str(os.getpid())]]
    for process in psutil.process_iter():
        with contextlib.suppress(OSError):
            cgroups = Path(f"/proc/{process.pid}/cgroup").read_text()
            if any(container in cgroups for container in ours):
                yield process


def _mib(processes: Iterable[psutil.Process]) -> float:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / MIB
