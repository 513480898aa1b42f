"""What a workspace holds at one moment."""

from collections.abc import Iterator
from dataclasses import dataclass

from reachbox.errors import BadRequest
from reachbox.sandbox.result import Attributes
from reachbox_guest import layout, names


@dataclass(frozen=True, slots=True)
class File:
    """One version of a file's contents."""

    blob: str
    size: int


class Manifest(dict[str, File]):
    """A workspace's files, by path. It may be shared: never change one that you were given."""

    def __init__(self) -> None:
        self.attributes: dict[str, Attributes] = {}  # of every file and every folder
        # The count of its subject's commits when it was made, and when it last changed. So one that is deleted and
        # made again has neither back. Both are 0 for a workspace that does not exist.
        self.number = self.version = 0

    @property
    def folders(self) -> set[str]:
        return self.attributes.keys() - self.keys()

    @property
    def size(self) -> int:
        return sum(file.size for file in self.values())

    def edited(self) -> "Manifest":
        """A copy to change."""
        copy = Manifest()
        copy.update(self)
        copy.attributes.update(self.attributes)
        return copy


def own_path(given: str) -> str:
    """The name in a workspace of ``a.csv``, ``./a.csv`` or ``/work/a.csv``."""
    name = given.removeprefix(f"{layout.WORK}/").removeprefix("./")
    if reason := names.problem(name):
        raise BadRequest(f"cannot use {given[:200]!r}: {reason}; give a path in the workspace, such as out/a.csv")
    return name


def folders_of(path: str) -> Iterator[str]:
    """The folders above it, the nearest first."""
    while path := path.rpartition("/")[0]:
        yield path
