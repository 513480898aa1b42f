"""Between a run's files and the host's disk: reading ``--file``, and writing ``--out``."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath

from reachbox.errors import BadRequest
from reachbox.sandbox.limits import Limits
from reachbox.sandbox.request import check_room
from reachbox.sandbox.result import Result
from reachbox.settings import cache_dir
from reachbox_guest import names

_DISPLAY_NAMES = {"image/png": "figure-{}.png", "text/html": "table-{}.html"}
_STANDS_FOR_ANOTHER_NAME = 0x20000000  # in the tag of a Windows junction


def read_inputs(paths: Iterable[Path], script: Path | None, limits: Limits) -> dict[str, bytes]:
    """A file at or below the script's folder keeps its path from there. Any other arrives under its own name."""
    found: dict[str, Path] = {}
    files: dict[str, bytes] = {}
    size = 0
    for given in paths:
        for name, path in _expand(given, _name_for(given, script)):
            if found.setdefault(name, path.resolve()) != path.resolve():
                raise BadRequest(f"{found[name]} and {path} would both be {name!r} in the run; rename one")
            if len(found) > names.MAX_FILES:
                raise BadRequest(f"{given} makes over {names.MAX_FILES:,} files; pass the folder as --data")
            check_room(size + (path.stat().st_size if path.is_file() else 0), limits)
            files[name] = read(path, most=int(limits.work) - size)
            check_room(size := size + len(files[name]), limits)
    return files


def read(path: Path, most: int) -> bytes:
    """The file, or one byte more than ``most`` of it."""
    try:
        with path.open("rb") as file:
            return file.read(most + 1)
    except OSError as error:
        raise BadRequest(f"cannot read {path}: {error.strerror}") from None


def _name_for(path: Path, script: Path | None) -> str:
    whole, home = Path(os.path.abspath(path)), Path(os.path.abspath(script)).parent if script else Path.cwd()
    if whole.is_relative_to(home) and (script or not path.is_absolute()):
        return whole.relative_to(home).as_posix()
    return whole.name


def _expand(path: Path, name: str) -> Iterator[tuple[str, Path]]:
    if not path.is_dir():
        yield name, path
        return
    for folder, _, files in os.walk(path):
        for file in (Path(folder, file) for file in sorted(files)):
            if file.is_file() and not file.is_symlink():  # a link in a folder could point at anything of the host's
                yield (name / file.relative_to(path)).as_posix(), file


def products(result: Result) -> dict[str, bytes]:
    """A run's files, and its displays under names that none of those has."""
    files = dict(result.files)
    for display in result.displays:
        choices = map(_DISPLAY_NAMES[display.mime].format, range(1, len(files) + 2))
        files[next(name for name in choices if name not in files)] = display.data
    return files


class OutFolder:
    """Never writes outside itself, through a link, or over anything that Reachbox takes policy or code from."""

    def __init__(self, path: Path, protected: Iterable[Path]) -> None:
        self.path = path.expanduser().resolve()
        self._protected = [_folded(private.resolve()) for private in (*protected, cache_dir())]
        if self._is_protected(self.path):
            raise BadRequest(f"--out {path} is in Reachbox's own settings, state or cache; name another folder")
        nearest = next(folder for folder in (self.path, *self.path.parents) if os.path.exists(folder))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise BadRequest(f"cannot write to --out {path}: {nearest} is not a writable folder")

    def write(self, files: Mapping[str, bytes]) -> dict[str, str]:
        """Write each file that may be written. Returns the others, with the reason."""
        refused: dict[str, str] = {}
        written: set[tuple[int, int]] = set()
        for name, data in files.items():
            try:
                self._write(name, data, written)
            except BadRequest as error:
                refused[name] = str(error)
            except OSError as error:
                refused[name] = str(error.strerror)
        return refused

    def _write(self, name: str, data: bytes, written: set[tuple[int, int]]) -> None:
        parts = name.split("/")
        if reason := names.problem(name) or (os.name == "nt" and _windows_problem(parts)):
            raise BadRequest(reason)
        target = self.path.joinpath(*parts)
        if self._is_protected(target):
            raise BadRequest("it would write over Reachbox's own settings, tools, allowlist or state")
        if _has_link(self.path, parts):
            raise BadRequest("a link is in its way")
        if os.path.lexists(target):
            info = target.lstat()
            if not stat.S_ISREG(info.st_mode):
                raise BadRequest("something other than a file has its name")
            if (info.st_dev, info.st_ino) in written:
                raise BadRequest("this disk takes it for another of the run's files")
        target.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place: a hard link's other name is left alone, and a full disk spoils nothing.
        draft = target.with_name(f".{os.urandom(8).hex()}.part")
        try:
            with draft.open("xb") as file:
                file.write(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        written.add(((info := target.lstat()).st_dev, info.st_ino))

    def _is_protected(self, path: Path) -> bool:
        return any(map(_folded(path).is_relative_to, self._protected))


def _has_link(path: Path, parts: list[str]) -> bool:
    for part in parts:
        if not os.path.lexists(path := path / part):
            return False
        if path.is_symlink() or getattr(path.lstat(), "st_reparse_tag", 0) & _STANDS_FOR_ANOTHER_NAME:
            return True
    return False


def _folded(path: Path) -> Path:
    """macOS and Windows ignore letter case."""
    return Path(str(path).casefold())


def _windows_problem(parts: list[str]) -> str | None:
    for part in parts:
        if set(part) & set('\\:*?"<>|') or part.endswith((".", " ")) or PureWindowsPath(part).is_reserved():
            return "Windows does not allow its name"
    return None
