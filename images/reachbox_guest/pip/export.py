"""Packs the distributions that one environment has and another lacks: a line of JSON that lists them, then a tar.

It only reads files, so the host may call it. In an image it runs as a script, under ``python -I -S``.
"""

import glob
import json
import os
import sys
import tarfile
from collections.abc import Collection
from importlib.metadata import Distribution
from importlib.util import cache_from_source
from typing import BinaryIO

_PAGE = 4096


def records(environment: str) -> dict[str, str]:
    """Each ``.dist-info`` folder's name, and its path."""
    found = glob.glob("lib/python*/site-packages/*.dist-info", root_dir=environment)
    return {os.path.basename(path): os.path.join(environment, path) for path in sorted(found)}


def pack(environment: str, known: Collection[str], out: BinaryIO) -> None:
    """Each file is in the tar as ``RECORD/PATH``, where the path starts from the environment."""
    root = os.path.realpath(environment)
    new = {name: path for name, path in records(root).items() if name not in known and not name.startswith("pip-")}
    files = {name: files_of(path, root) for name, path in new.items()}
    contents = {name: {"files": len(paths), "size": sum(map(_size, paths))} for name, paths in files.items()}
    out.write(json.dumps(contents).encode() + b"\n")
    with tarfile.open(fileobj=out, mode="w|", dereference=True, format=tarfile.GNU_FORMAT, bufsize=2**16) as tar:
        for name, paths in files.items():
            for path in paths:
                tar.add(path, f"{name}/{os.path.relpath(path, root)}")


def _size(path: str) -> int:
    """On a tmpfs."""
    return -(-os.path.getsize(path) // _PAGE) * _PAGE


def files_of(record: str, root: str) -> list[str]:
    """A wheel writes its own record, which may name any path."""
    named = {os.path.realpath(str(file.locate())) for file in Distribution.at(record).files or ()}
    named |= {os.path.realpath(cache_from_source(path)) for path in named if path.endswith(".py")}
    return sorted(path for path in named if path.startswith(f"{root}/") and os.path.isfile(path))


if __name__ == "__main__":
    if sys.argv[1] == "list":
        print(*records(sys.argv[2]))
    else:
        pack(sys.argv[2], sys.argv[3:], sys.stdout.buffer)
