"""What the container has installed, and how much more it can hold."""

import contextlib
import os
import re
import sys
from importlib.machinery import PathFinder

from reachbox_guest import added, layout


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_in(requirement: str) -> str:
    return canonical(re.split(r"[^\w.-]", requirement.strip())[0])


def records() -> dict[str, str]:
    """Each distribution's ``.dist-info`` folder, as a new interpreter would find it."""
    found: dict[str, str] = {}
    for folder in _path():
        with contextlib.suppress(OSError):
            for name in os.listdir(folder):
                if name.endswith(".dist-info"):
                    found.setdefault(canonical(name.partition("-")[0]), f"{folder}/{name}")
    return dict(sorted(found.items()))


def is_module(name: str) -> bool:
    """Whether it is what one imports, as ``sklearn`` and ``sqlite3`` are. A bare folder does not count."""
    spec = name.isidentifier() and PathFinder.find_spec(name, _path())
    return name in sys.stdlib_module_names or bool(spec and spec.origin)


def memory_in_use() -> int:
    """What the kernel cannot take back: files in the writable folders, and the processes' own pages."""
    used = sum((info.f_blocks - info.f_bfree) * info.f_frsize for info in map(os.statvfs, layout.WRITABLE))
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/smaps_rollup") as file:
            used += sum(1024 * int(line.split()[1]) for line in file if line.startswith("Pss_Anon:"))
    return used


def _path() -> list[str]:
    return [*map(added.site_packages, reversed(added.installations())), *sys.path]
