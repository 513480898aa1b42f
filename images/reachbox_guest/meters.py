"""Reads a run's cgroup, v1 or v2. These figures come from the kernel, never from the script."""

import os

V1_CONTROLLERS = ("memory", "cpu", "cpuacct", "pids")

# Meter -> its controller, its file, the key within that file if it has keys, and the factor to the meter's unit.
_SOURCES = {
    1: {
        "oom_kills": ("memory", "memory.oom_control", b"oom_kill", 1),
        "refused_forks": ("pids", "pids.events", b"max", 1),
        "cpu_ns": ("cpuacct", "cpuacct.usage", None, 1),
        "peak_memory": ("memory", "memory.max_usage_in_bytes", None, 1),
        "peak_pids": ("pids", "pids.peak", None, 1),
    },
    2: {
        "oom_kills": ("memory", "memory.events", b"oom_kill", 1),
        "refused_forks": ("pids", "pids.events", b"max", 1),
        "cpu_ns": ("cpu", "cpu.stat", b"usage_usec", 1000),
        "peak_memory": ("memory", "memory.peak", None, 1),
        "peak_pids": ("pids", "pids.peak", None, 1),
    },
}
# Opened only for a run that is sampled.
_SAMPLED_SOURCES = {
    1: {
        "throttled_ns": ("cpu", "cpu.stat", b"throttled_time", 1),
        "memory": ("memory", "memory.usage_in_bytes", None, 1),
        "pids": ("pids", "pids.current", None, 1),
        "active_cache": ("memory", "memory.stat", b"total_active_file", 1),
        "inactive_cache": ("memory", "memory.stat", b"total_inactive_file", 1),
    },
    2: {
        "throttled_ns": ("cpu", "cpu.stat", b"throttled_usec", 1000),
        "memory": ("memory", "memory.current", None, 1),
        "pids": ("pids", "pids.current", None, 1),
        "active_cache": ("memory", "memory.stat", b"active_file", 1),
        "inactive_cache": ("memory", "memory.stat", b"inactive_file", 1),
    },
}
_ALL_SOURCES = {version: _SOURCES[version] | _SAMPLED_SOURCES[version] for version in _SOURCES}


class Meters:
    """Holds read-only descriptors of files, never of a folder: a folder's would lead out to the host's tree."""

    def __init__(self, version: int, descriptors: dict[str, int]) -> None:
        self.version = version
        self.descriptors = descriptors

    @classmethod
    def open(cls, version: int, folders: dict[str, str], sampled: bool = False) -> "Meters":
        descriptors = {}
        for meter, (controller, name, _, _) in (_ALL_SOURCES if sampled else _SOURCES)[version].items():
            try:
                descriptors[meter] = os.open(f"{folders[controller]}/{name}", os.O_RDONLY)
            except FileNotFoundError:
                continue  # an older kernel
        return cls(version, descriptors)

    def read(self, meter: str) -> int | None:
        if meter not in self.descriptors:
            return None
        _, _, key, factor = _ALL_SOURCES[self.version][meter]
        words = os.pread(self.descriptors[meter], 8192, 0).split()
        if key is None:
            return int(words[0]) * factor
        return int(words[words.index(key) + 1]) * factor if key in words else None

    def close(self) -> None:
        for descriptor in self.descriptors.values():
            os.close(descriptor)


def host_has_swap() -> bool:
    with open("/proc/meminfo", "rb") as file:
        return any(line.startswith(b"SwapTotal:") and int(line.split()[1]) for line in file)
