"""Reads the files of the host that a run is given, as with ``--file``."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from reachbox.config.limits import Limits
from reachbox.errors import BadRequest
from reachbox.sandbox.request import check_room
from reachbox_guest import names


def read_inputs(
    paths: Iterable[Path], script: Path | None, limits: Limits, left_out: Callable[[Path], None] = lambda _: None
) -> dict[str, bytes]:
    """A file at or below the script's folder keeps its path from there. Any other arrives under its own name."""
    found: dict[str, str] = {}
    files: dict[str, bytes] = {}
    size = 0
    for given in paths:
        with _reading(given):
            for name, path in _expand(given, _name_for(given, script), left_out):
                if found.setdefault(name, real := os.path.realpath(path)) != real:
                    raise BadRequest(f"{found[name]} and {path} would both be {name!r} in the run; rename one")
                if len(found) > names.MAX_FILES:
                    raise BadRequest(f"{given} makes over {names.MAX_FILES:,} files; pass the folder as --data")
                if name not in files:
                    check_room(size + (path.stat().st_size if path.is_file() else 0), limits)
                    files[name] = read(path, most=int(limits.work) - size)
                    check_room(size := size + len(files[name]), limits)
    return files


def read(path: Path, most: int) -> bytes:
    """The file, or one byte more than ``most`` of it."""
    with _reading(path), path.open("rb") as file:
        return file.read(most + 1)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadRequest(f"cannot read {error.filename or path}: {error.strerror}") from None


def _name_for(path: Path, script: Path | None) -> str:
    whole, home = Path(os.path.abspath(path)), Path(os.path.abspath(script)).parent if script else Path.cwd()
    if whole.is_relative_to(home) and (script or not path.is_absolute()):
        return whole.relative_to(home).as_posix()
    return whole.name


def _expand(path: Path, name: str, left_out: Callable[[Path], None]) -> Iterator[tuple[str, Path]]:
    if not path.is_dir():
        yield name, path
        return
    for folder, below, files in os.walk(path, onerror=_raise):
        for entry in (Path(folder, each) for each in sorted([*files, *below])):
            mode = entry.lstat().st_mode  # a link in a folder could point at anything of the host's
            if stat.S_ISREG(mode):
                yield (name / entry.relative_to(path)).as_posix(), entry
            elif not stat.S_ISDIR(mode):
                left_out(entry)


def _raise(error: OSError) -> NoReturn:
    raise error
