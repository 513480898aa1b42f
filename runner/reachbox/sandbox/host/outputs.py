"""Writes a run's files and displays to a folder of the host, as with ``--out``."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from reachbox.errors import BadRequest
from reachbox.files import drafted
from reachbox.sandbox.result import Result
from reachbox.spool import Contents, pieces
from reachbox_guest import names

T = TypeVar("T")

_DISPLAY_NAMES = {"image/png": "figure-{}.png", "image/jpeg": "figure-{}.jpeg", "text/html": "table-{}.html"}
_STANDS_FOR_ANOTHER_NAME = 0x20000000  # in the tag of a Windows junction
# What Windows takes for a device, with any suffix. Python's own test for it differs from one version to the next.
_DEVICE = re.compile(r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9¹²³]) *(\..*)?", re.IGNORECASE)
_ON_WINDOWS = os.name == "nt"


def products(result: Result, given: Mapping[str, bytes | str] | None = None) -> dict[str, bytes]:
    """What a run wrote, and its displays under names that none of those has. ``given`` are the files that it got.

    If they may be partial, they are in a folder of their own, so that they replace nothing and pass for nothing.
    """
    again = {name: data for name in result.rewritten if (data := (given or {}).get(name)) is not None}
    files = {name: data.encode() if isinstance(data, str) else data for name, data in again.items()} | {**result.files}
    for display in result.displays:
        choices = map(_DISPLAY_NAMES[display.mime].format, range(1, len(files) + 2))
        files[next(name for name in choices if name not in files)] = display.data
    return set_apart(result, files) if result.why_partial else files


def set_apart(result: Result, files: Mapping[str, T]) -> dict[str, T]:
    return {f"partial-{result.run_id[:8]}/{name}": data for name, data in files.items()}


class OutFolder:
    """Never writes outside itself, through a link, over the data, or over what Reachbox takes policy or code from."""

    def __init__(self, path: Path, protected: Iterable[Path], data: Path | None = None) -> None:
        from reachbox.config.settings import cache_dir  # start-up time

        try:
            self.path = _real(path)
            nearest = next(folder for folder in (self.path, *self.path.parents) if _exists(folder))
        except OSError as error:
            raise BadRequest(f"cannot write to --out {path}: {error.strerror}") from None
        self._protected = [_folded(_real(private)) for private in (*protected, cache_dir())]
        if self._is_protected(self.path):
            raise BadRequest(f"--out {path} is in Reachbox's own settings, state or cache; name another folder")
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise BadRequest(f"cannot write to --out {path}: {nearest} is not a writable folder")
        self._data = data and os.path.abspath(os.path.expanduser(data))
        if self._is_data(self.path):
            raise BadRequest(f"products would write over the data in {path}; give --out a folder such as {path}/out")

    def write(self, files: Mapping[str, Contents], spare: Callable[[str], None] = lambda _: None) -> dict[str, str]:
        """Write each file that may be written. Returns the others, with the reason.

        ``spare`` is told of each file just before it is replaced, and may move it away.
        """
        refused: dict[str, str] = {}
        written: set[tuple[int, int]] = set()
        for name, data in files.items():
            try:
                self._write(name, data, written, spare)
            except BadRequest as error:
                refused[name] = str(error)
            except OSError as error:
                refused[name] = str(error.strerror)
        return refused

    def target(self, name: str) -> Path:
        """Where a run's file goes. Raises BadRequest if it may not."""
        parts = name.split("/")
        if reason := names.problem(name) or (_ON_WINDOWS and _windows_problem(parts)):
            raise BadRequest(reason)
        target = self.path.joinpath(*parts)
        if self._is_protected(target):
            raise BadRequest("it would write over Reachbox's own settings, tools, allowlist or state")
        if _has_link(self.path, parts):
            raise BadRequest("a link is in its way")
        if any(map(self._is_data, target.parents[: len(parts)])):
            raise BadRequest("it would write in the data folder")
        return target

    def _write(self, name: str, data: Contents, written: set[tuple[int, int]], spare: Callable[[str], None]) -> None:
        target = self.target(name)
        if old := target.lstat() if os.path.lexists(target) else None:
            if not stat.S_ISREG(old.st_mode):
                raise BadRequest("something other than a file has its name")
            if (old.st_dev, old.st_ino) in written:
                raise BadRequest("this disk takes it for another of the run's files")
        target.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place: a hard link's other name is left alone, and a full disk spoils nothing.
        with drafted(target, pieces(data), private=False, durable=False) as draft:
            if old:
                spare(name)
            draft.replace(target)
        written.add(((info := target.lstat()).st_dev, info.st_ino))

    def _is_data(self, folder: Path) -> bool:
        """As of now, since the data folder may be replaced."""
        try:
            return bool(self._data and os.path.samefile(folder, self._data))
        except OSError:
            return False

    def _is_protected(self, path: Path) -> bool:
        return any(map(_folded(path).is_relative_to, self._protected))


def is_device(name: str) -> bool:
    return bool(_DEVICE.fullmatch(name))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _exists(path: Path) -> bool:
    """Raises for a path that never could, such as a loop of links."""
    try:
        return bool(path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False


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
        if set(part) & set('\\:*?"<>|') or part.endswith((".", " ")) or is_device(part):
            return "Windows does not allow its name"
    return None
