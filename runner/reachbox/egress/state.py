"""Egress's private folder, which several processes share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reachbox.config.settings import state_dir
from reachbox.errors import Unavailable


def folder() -> Path:
    return state_dir() / "egress"


@contextmanager
def writing(name: str) -> Iterator[Path]:
    """The path of ``name`` in the folder, which is made if need be."""
    path = folder() / name
    try:
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        yield path
    except OSError as error:
        raise Unavailable(f"cannot write {path}: {error}; set REACHBOX_STATE to a writable folder") from None
