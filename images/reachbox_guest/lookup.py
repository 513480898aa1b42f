"""After a script has failed: which modules and commands the sandbox has, and which files have names like the one asked.

It runs in a container of its own, so it sees what a script would, and nothing that the failed one did.
"""

import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Iterator
from itertools import islice

from reachbox_guest import layout
from reachbox_guest.filetools.lookalikes import near

_MAX_DATA_ENTRIES = 20_000


def main() -> None:
    asked = json.load(sys.stdin)
    answer = {
        "modules": [name for name in asked["modules"] if importlib.util.find_spec(name)],
        "commands": [name for name in asked["commands"] if shutil.which(name)],
    }
    if path := asked["path"]:
        data = filter(None, islice(_data_entries(), _MAX_DATA_ENTRIES))
        paths = [*(f"{layout.WORK}/{name}" for name in asked["workspace"]), *data]
        answer["similar"] = similar(path, paths)
    json.dump(answer, sys.stdout)


def similar(wanted: str, paths: list[str]) -> list[str]:
    """The paths that are most like it or, failing that, a few with its suffix."""
    wanted = wanted.replace("\\", "/")
    suffix = os.path.splitext(wanted)[1].lower()
    return near(wanted, paths) or sorted(path for path in paths if suffix and path.lower().endswith(suffix))[:3]


def _data_entries() -> Iterator[str | None]:
    """The path of each file, nearest the top first, and None for each other entry, so that those count too."""
    folders = [layout.DATA]
    for folder in folders:
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    shown = (
                        not entry.name.startswith(".") and entry.name.encode(errors="replace").decode() == entry.name
                    )
                    if inner := entry.is_dir(follow_symlinks=False):
                        folders += [entry.path] * shown
                    yield entry.path if shown and not inner else None
        except OSError:
            continue  # there is no data folder, or this part of it is private
