"""Copies the example project that ships with Reachbox into a folder."""

import os
from pathlib import Path

from reachbox.errors import BadRequest
from reachbox.installing.environments import shipped

MAY_EXIST = ("README.md", "allowlist.yaml")  # a folder often has its own, and the example works with those


def write_example(folder: Path) -> list[str]:
    """Overwrites nothing. Gives the names of the folder's own files that stand in for the example's."""
    example = shipped("examples/shop")
    sources = {
        path.relative_to(example).as_posix(): path
        for pattern in ("*.md", "*.py", "*.yaml", "tools/*.yaml", "evals/*.yaml")
        for path in sorted(example.glob(pattern))
    }
    try:
        kept = [name for name in sources if os.path.lexists(folder / name)]
        if clash := next((name for name in kept if name not in MAY_EXIST), None):
            raise BadRequest(f"{folder / clash} already exists; name another folder")
        for name in sources.keys() - kept:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.write(sources[name].read_bytes())
    except OSError as error:
        raise BadRequest(f"cannot write {error.filename}: {error.strerror}") from None
    return kept
