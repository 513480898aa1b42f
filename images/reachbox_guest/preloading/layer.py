"""What a layer of added packages changes. A template reads its records, and never runs its code."""

import os
import sys
from collections.abc import Container

from reachbox_guest import layout
from reachbox_guest.preloading.module_list import recorded_files

_SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
_AT_START = ("sitecustomize", "usercustomize")
_COMMANDS = ("[console_scripts]", "[gui_scripts]")


class Layer:
    def __init__(self) -> None:
        ours, theirs = _packages(layout.ENVIRONMENT), _packages(layout.LAYER)
        files = {file for _, text in ours.keys() ^ theirs.keys() for file in text}
        tops = {file.partition("/")[0] for file in files}
        self._names = {top.partition(".")[0] for top in tops if not top.endswith(".dist-info")}
        # Each interpreter runs a .pth file as it starts, and a library may look for its plug-ins as it loads.
        self._reaches_all = (
            any(top.endswith(".pth") for top in tops)
            or not self._names.isdisjoint(_AT_START)
            or any(_has_plug_in(theirs[package]) for package in theirs.keys() - ours.keys())
        )

    def changes(self, tried: Container[str]) -> bool:
        """Whether it could change an interpreter that has imported, or looked for, these modules."""
        sys.path_importer_cache.pop(f"{layout.ENVIRONMENT}/{_SITE}", None)  # a container has the layer's listing there
        return self._reaches_all or any(name in tried for name in self._names)


def _packages(root: str) -> dict[tuple[bytes, tuple[str, ...]], str]:
    """Each package's record, with its files' hashes, and those files' paths -> its folder of metadata."""
    found = {}
    for name in os.listdir(site := f"{root}/{_SITE}"):
        if name.endswith(".dist-info"):
            with open(record := f"{site}/{name}/RECORD", "rb") as file:
                found[file.read(), tuple(recorded_files(record))] = f"{site}/{name}"
    return found


def _has_plug_in(metadata: str) -> bool:
    if not os.path.exists(path := f"{metadata}/entry_points.txt"):
        return False
    with open(path, encoding="utf-8") as file:
        return any(line.startswith("[") and line not in _COMMANDS for line in map(str.strip, file))
