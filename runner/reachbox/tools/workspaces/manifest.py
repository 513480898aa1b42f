"""What a workspace holds at one moment."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from reachbox.errors import BadRequest
from reachbox.sandbox.result import Attributes
from reachbox_guest import layout, names

_REMEMBERED = 256  # commits, whose paths are kept so that two near versions need not be compared in full


@dataclass(frozen=True, slots=True)
class File:
    """One version of a file's contents."""

    blob: str
    size: int


class Piece(NamedTuple):
    file: File
    start: int
    end: int


class Manifest(dict[str, File]):
    """A workspace's files, by path. It may be shared: never change one that you were given.

    Its sums and indexes are kept by ``put`` and ``drop``, so that a call has no need to go through all of it.
    """

    def __init__(self) -> None:
        self.attributes: dict[str, Attributes] = {}  # of every file and every folder
        # The count of its subject's commits when it was made, and when it last changed. So one that is deleted and
        # made again has neither back. Both are 0 for a workspace that does not exist.
        self.number = self.version = 0
        self.size = 0
        self.edits: set[str] = set()  # the paths that were put or dropped since ``edited``
        self._history: tuple[tuple[int, set[str]], ...] = ()  # earlier versions, each with the edits that followed it
        self._sizes: dict[int, int] = {}  # how many files there are of each rounded size
        self._children: dict[str, set[str]] = {}  # shared with other versions, unless the folder is in ``_own``
        self._own: set[str] = set()

    @property
    def folders(self) -> set[str]:
        return self.attributes.keys() - self.keys()

    @property
    def largest(self) -> int:
        """The size of its largest file, rounded up."""
        return max(self._sizes, default=0)

    def is_folder(self, path: str) -> bool:
        return path in self.attributes and path not in self

    def children(self, folder: str) -> Collection[str]:
        """The names in a folder. That of the top one is empty."""
        return self._children.get(folder, ())

    def below(self, folder: str) -> Iterator[str]:
        """The path of every file and folder in it, at any depth."""
        start = folder and f"{folder}/"
        for name in self.children(folder):
            yield (path := start + name)
            if path in self._children:
                yield from self.below(path)

    def differences(self, other: "Manifest") -> set[str]:
        """The paths that differ in another version of the same workspace, or in an empty manifest."""
        if other is self or (other.version and other.version == self.version):
            return set()
        older, newer = sorted((self, other), key=lambda each: each.version)
        suspects: set[str] = set()
        for version, edits in reversed(newer._history if older.version else ()):
            suspects |= edits
            if version == older.version:
                break
        else:
            suspects = {*self.attributes, *other.attributes}
        return {path for path in suspects if self.entry(path) != other.entry(path)}

    def entry(self, path: str) -> tuple[File | None, Attributes | None]:
        return self.get(path), self.attributes.get(path)

    def edited(self) -> "Manifest":
        """A copy to change."""
        copy = Manifest()
        copy.update(self)
        copy.attributes, copy.size = self.attributes.copy(), self.size
        copy._sizes, copy._children = self._sizes.copy(), self._children.copy()
        copy._history = (*self._history[1 - _REMEMBERED :], (self.version, copy.edits))
        return copy

    def put(self, path: str, attributes: Attributes, file: File | None = None) -> None:
        """Without ``file``, a file keeps its contents."""
        if path not in self.attributes:
            folder, _, name = path.rpartition("/")
            self._names_in(folder).add(name)
        self.attributes[path] = attributes
        self.edits.add(path)
        if file:
            self._count(self.get(path), -1)
            self._count(file, 1)
            self[path] = file

    def drop(self, path: str) -> None:
        """What is in a folder stays."""
        if self.attributes.pop(path, None):
            self.edits.add(path)
            self._count(self.pop(path, None), -1)
            folder, _, name = path.rpartition("/")
            self._names_in(folder).remove(name)
            if not self._children[folder]:
                del self._children[folder]
                self._own.remove(folder)

    def _names_in(self, folder: str) -> set[str]:
        if folder not in self._own:
            self._own.add(folder)
            self._children[folder] = set(self.children(folder))
        return self._children[folder]

    def _count(self, file: File | None, change: int) -> None:
        if file:
            self.size += change * file.size
            if count := self._sizes.pop(size := rounded_up(file.size), 0) + change:
                self._sizes[size] = count


def rounded_up(size: int) -> int:
    """To one of few sizes: a power of two, or one and a half times one."""
    step = 1 << max(size.bit_length() - 2, 0)
    return -(-size // step) * step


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
