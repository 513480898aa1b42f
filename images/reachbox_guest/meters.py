"""Reads a run's cgroup, v1 or v2. These figures come from the kernel, never from the script."""

import os
from collections.abc import Iterator
from typing import Any

from reachbox_guest import layout

V1_CONTROLLERS = ("memory", "cpu", "cpuacct", "pids")

# Meter -> its source in v1 and in v2: a file, the key within it if it has keys, and the factor to the meter's unit.
_SOURCES = {
    "oom_kills": (("memory.oom_control", b"oom_kill", 1), ("memory.events", b"oom_kill", 1)),
    "refused_forks": (("pids.events", b"max", 1), ("pids.events", b"max", 1)),
    "cpu_ns": (("cpuacct.usage", None, 1), ("cpu.stat", b"usage_usec", 1000)),
    "peak_memory": (("memory.max_usage_in_bytes", None, 1), ("memory.peak", None, 1)),
    "peak_pids": (("pids.peak", None, 1), ("pids.peak", None, 1)),
}
# The rest are opened only for a run that is sampled.
_ALL_SOURCES = _SOURCES | {
    "throttled_ns": (("cpu.stat", b"throttled_time", 1), ("cpu.stat", b"throttled_usec", 1000)),
    "memory": (("memory.usage_in_bytes", None, 1), ("memory.current", None, 1)),
    "limit": (("memory.limit_in_bytes", None, 1), ("memory.max", None, 1)),
    "pids": (("pids.current", None, 1), ("pids.current", None, 1)),
    "active_cache": (("memory.stat", b"total_active_file", 1), ("memory.stat", b"active_file", 1)),
    "inactive_cache": (("memory.stat", b"total_inactive_file", 1), ("memory.stat", b"inactive_file", 1)),
}


def path(folders: dict[str, str], name: str) -> str:
    """Where a cgroup's file is. Its name begins with its controller's."""
    return f"{folders[name.partition('.')[0]]}/{name}"


class Meters:
    """Holds read-only descriptors of files, never of a folder: a folder's would lead out to the host's tree."""

    def __init__(self, version: int, descriptors: dict[str, int]) -> None:
        self.version = version
        self.descriptors = descriptors

    @classmethod
    def open(cls, version: int, folders: dict[str, str], sampled: bool = False) -> "Meters":
        descriptors = {}
        for meter, sources in (_ALL_SOURCES if sampled else _SOURCES).items():
            try:
                descriptors[meter] = os.open(path(folders, sources[version - 1][0]), os.O_RDONLY)
            except FileNotFoundError:
                continue  # an older kernel
        return cls(version, descriptors)

    def read(self, meter: str) -> int | None:
        if meter not in self.descriptors:
            return None
        _, key, factor = _ALL_SOURCES[meter][self.version - 1]
        words = os.pread(self.descriptors[meter], 8192, 0).split()
        if key is None:
            return int(words[0]) * factor
        return int(words[words.index(key) + 1]) * factor if key in words else None

    def poll(self, now: float) -> float:
        """Look at what the kernel keeps no count of, and say when to look again. A cgroup counts everything."""
        return float("inf")

    def close(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.popitem()[1])


def own_cgroup() -> tuple[int, dict[str, str]]:
    """Inside a container: the version, and each controller's folder."""
    if os.path.exists(f"{layout.CGROUPS}/cgroup.controllers"):
        return 2, dict.fromkeys(V1_CONTROLLERS, layout.CGROUPS)
    return 1, {controller: f"{layout.CGROUPS}/{controller}" for controller in V1_CONTROLLERS}


def limit_checks(asked: dict[str, Any], version: int, folders: dict[str, str]) -> Iterator[tuple[str, bool]]:
    """Each limit of a cgroup, and whether it is as tight as was asked."""

    def number(name: str, word: int = 0) -> float:
        try:
            with open(path(folders, name)) as file:
                value = int(file.read().split()[word])
        except (OSError, ValueError, IndexError):
            return float("inf")  # absent, or "max"
        return value if value >= 0 else float("inf")

    if version == 2:
        memory, swap = number("memory.max"), number("memory.swap.max")
        quota, period = number("cpu.max"), number("cpu.max", 1)
    else:
        memory = number("memory.limit_in_bytes")
        swap = number("memory.memsw.limit_in_bytes") - memory
        quota, period = number("cpu.cfs_quota_us"), number("cpu.cfs_period_us")
    yield "the memory limit", memory <= asked["memory"]
    yield "the ban on swap", swap == 0 or not host_has_swap()
    yield "the CPU limit", 0 < quota / period <= asked["cpus"] * 1.001
    yield "the pids limit", number("pids.max") <= asked["pids"]


def free_memory() -> int:
    """Inside a container: how many more bytes it may use. The kernel gives its cache of files up when it must."""
    gauges = Meters.open(*own_cgroup(), sampled=True)
    limit, used, *cached = (gauges.read(name) or 0 for name in ("limit", "memory", "active_cache", "inactive_cache"))
    gauges.close()
    # gVisor shows no cgroup, but gives the container's limit as the machine's memory.
    return limit - used + sum(cached) if limit else _memory_info(b"MemAvailable")


def host_has_swap() -> bool:
    return _memory_info(b"SwapTotal") > 0


def _memory_info(name: bytes) -> int:
    with open("/proc/meminfo", "rb") as file:
        return sum(1024 * int(line.split()[1]) for line in file if line.startswith(name + b":"))
