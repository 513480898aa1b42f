"""Reads a run's cgroup, v1 or v2. These figures come from the kernel, never from the script."""

import os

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

    def close(self) -> None:
        for descriptor in self.descriptors.values():
            os.close(descriptor)


def own_cgroup() -> tuple[int, dict[str, str]]:
    """Inside a container: the version, and each controller's folder."""
    if os.path.exists(f"{layout.CGROUPS}/cgroup.controllers"):
        return 2, dict.fromkeys(V1_CONTROLLERS, layout.CGROUPS)
    return 1, {controller: f"{layout.CGROUPS}/{controller}" for controller in V1_CONTROLLERS}


def free_memory() -> int:
    """Inside a container: how many more bytes it may use. The kernel gives its cache of files up when it must."""
    gauges = Meters.open(*own_cgroup(), sampled=True)
    limit, used, *cached = (gauges.read(name) or 0 for name in ("limit", "memory", "active_cache", "inactive_cache"))
    gauges.close()
    return limit - used + sum(cached)


def host_has_swap() -> bool:
    with open("/proc/meminfo", "rb") as file:
        return any(line.startswith(b"SwapTotal:") and int(line.split()[1]) for line in file)
