"""After a script has failed: which modules and commands the sandbox has, and which files have names like the one asked.

It runs in a container of its own, so it sees what a script would, and nothing that the failed one did.
"""

import difflib
import importlib.util
import json
import os
import shutil
import sys
import unicodedata
from collections.abc import Iterator
from itertools import islice

from reachbox_guest import layout

MAX_SIMILAR = 5
_MAX_DATA_ENTRIES = 20_000
_ALIKE = 0.6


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
    """The paths that are most like it by their last part, best first; failing that, those of its suffix."""
    stem, suffix = _parts(wanted)
    matcher = difflib.SequenceMatcher(b=stem, autojunk=False)
    ranked, same_kind = [], []
    for path in paths:
        other, other_suffix = _parts(path)
        matcher.set_seq1(other)
        score = matcher.ratio() if matcher.real_quick_ratio() >= _ALIKE and matcher.quick_ratio() >= _ALIKE else 0
        if min(len(stem), len(other)) > 2 and (stem in other or other in stem):
            score = max(score, _ALIKE)
        if score >= _ALIKE:
            ranked.append((-score, other_suffix != suffix, path))
        elif suffix and other_suffix == suffix:
            same_kind.append(path)
    return ([path for *_, path in sorted(ranked)] or sorted(same_kind))[:MAX_SIMILAR]


def _parts(path: str) -> tuple[str, str]:
    name = path.replace("\\", "/").rstrip("/").rpartition("/")[2]
    stem, suffix = os.path.splitext(unicodedata.normalize("NFKC", name).casefold())
    return "".join(filter(str.isalnum, stem)) or stem, suffix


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
