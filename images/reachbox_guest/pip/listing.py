"""``pip list``, ``pip freeze`` and ``pip show``."""

import json
import sys
from collections.abc import Sequence
from importlib.metadata import Distribution
from typing import Any

from reachbox_guest.pip import inventory


def list_all(style: str, excluded: Sequence[str]) -> int:
    left_out = {*map(inventory.canonical, excluded)}
    found = (Distribution.at(path).metadata for name, path in inventory.records().items() if name not in left_out)
    rows = [(metadata["Name"], metadata["Version"]) for metadata in found]
    if style == "json":
        print(json.dumps([{"name": name, "version": version} for name, version in rows]))
    elif style == "freeze":
        sys.stdout.writelines(f"{name}=={version}\n" for name, version in rows)
    else:
        width = max(len(name) for name, _ in (("Package", ""), *rows))
        table = [("Package", "Version"), ("-" * width, "-------"), *rows]
        sys.stdout.writelines(f"{name:{width}} {version}\n" for name, version in table)
    sys.stdout.flush()
    return 0


def show(names: Sequence[str], *, files: bool) -> int:
    installed = {name: Distribution.at(path) for name, path in inventory.records().items()}
    found = [name for name in map(inventory.canonical, names) if name in installed]
    if missing := [name for name in names if inventory.canonical(name) not in installed]:
        print(f"WARNING: Package(s) not found: {', '.join(missing)}", file=sys.stderr)
    if not found:
        return 1
    needs = {name: required_by(distribution) for name, distribution in installed.items()}
    pages = []
    for name in found:
        metadata: Any = installed[name].metadata
        fields = ("Name", "Version", "Summary", "Home-page", "Author", "Author-email")
        lines = [f"{field}: {metadata.get(field, '')}" for field in fields]
        licence = metadata.get("License-Expression") or metadata.get("License") or ""
        lines += [f"License: {(licence.splitlines() or [''])[0]}", f"Location: {installed[name].locate_file('')}"]
        lines += [f"Requires: {', '.join(sorted(needs[name] & installed.keys()))}"]
        lines += [f"Required-by: {', '.join(other for other in needs if name in needs[other])}"]
        if files:
            lines += ["Files:", *(f"  {file}" for file in installed[name].files or ())]
        pages.append("\n".join(lines))
    print("\n---\n".join(pages), flush=True)
    return 0


def required_by(distribution: Distribution) -> set[str]:
    parts = (text.partition(";") for text in distribution.requires or ())
    return {inventory.name_in(text) for text, _, marker in parts if not marker or _holds(marker)}


def _holds(marker: str) -> bool:
    if "extra" in marker:
        return False
    try:
        from packaging.markers import Marker  # a user's own requirements may lack it

        return Marker(marker).evaluate()
    except (ImportError, ValueError):
        return True
