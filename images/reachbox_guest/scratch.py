"""The writable folders beside /work, which end with their container: whether one is full, and what was left there."""

import os
import stat

from reachbox_guest import layout

MAX_NAMED = 20
_MAX_ENTRIES = 2000
# What programs keep there for themselves. Hidden names are passed over too.
_PREFIXES = (
    "Rtmp",
    "hsperfdata_",
    "joblib",
    "loky-",
    "matplotlib-",
    "openpyxl.",
    "pip-",
    "pymp-",
    "pytest-of-",
    "sem.",
)
_NAMES = ("R", "nltk_data", "node_modules", "scikit_learn_data", "seaborn-data", "site-packages")
_SUFFIXES = ("cache", "cache__", ".lock", ".pid", ".tmp")


class Scratch:
    def __init__(self) -> None:
        self._told: set[tuple[str, int]] = set()  # in a session, each version of a file is named once

    def report(self) -> dict[str, object]:
        """A folder's own count of its entries spares most runs a look inside."""
        full, left = False, []
        for folder in layout.WRITABLE:
            info = os.statvfs(folder)
            full = full or not info.f_bavail or info.f_files > 0 == info.f_favail  # gVisor counts no files
            if folder != layout.WORK and info.f_files - info.f_ffree != 1:
                left += self._products(folder)
        return {"disk_full": full, "outside_work": sorted(left)[:MAX_NAMED]}

    def _products(self, top: str) -> list[str]:
        found, folders, seen = [], [top], 0
        while folders and seen < _MAX_ENTRIES:
            try:
                with os.scandir(folders.pop(0)) as entries:
                    for entry in entries:
                        if (seen := seen + 1) > _MAX_ENTRIES:
                            break
                        if _is_internal(entry.name) or len(entry.path) > 500 or not entry.name.isprintable():
                            continue
                        info = entry.stat(follow_symlinks=False)
                        if stat.S_ISDIR(info.st_mode):
                            folders.append(entry.path)
                        elif _is_product(entry.name, info) and (entry.path, info.st_mtime_ns) not in self._told:
                            found.append(entry.path)
                            self._told.add((entry.path, info.st_mtime_ns))
            except OSError:
                continue  # the script has shut the folder
        return found


def _is_internal(name: str) -> bool:
    return name.startswith((".", *_PREFIXES)) or name in _NAMES or name.endswith(_SUFFIXES)


def _is_product(name: str, info: os.stat_result) -> bool:
    """A name that `tempfile`, `mktemp` or shared memory made up counts only if it was given a suffix."""
    made_up = name.startswith(("tmp", "psm_")) and len(name) in (11, 12, 14) and "." not in name[4:]
    return stat.S_ISREG(info.st_mode) and info.st_size > 0 and not made_up
