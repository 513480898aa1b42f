"""Changes to an allowlist. Each is atomic, keeps the file's comments, and is recorded."""

import os
import time
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import ValidationError

from reachbox.config.yaml import first_problem, read_source
from reachbox.egress import log, state
from reachbox.egress.allowlist import splicing
from reachbox.egress.allowlist.load import Allowlist, free_names, shown
from reachbox.egress.allowlist.schema import RuleEntry
from reachbox.errors import BadRequest, ConfigError
from reachbox.files import replace_files
from reachbox.installing.environments import digest

_LOCK_SECONDS = 10


def add(
    path: Path, fields: Mapping[str, Any], *, actor: str, remote: bool = False, before: str | None = None
) -> RuleEntry:
    """Add a rule last, or ahead of the rule named ``before``. A missing file is made.

    ``remote`` is for an edit that came over the network.
    """
    try:
        entry = RuleEntry.model_validate(fields)
    except ValidationError as error:
        location, problem = first_problem(error)
        raise BadRequest(f"{location[0]}: {problem}" if location else problem) from None
    if remote:
        _refuse_local_fields(entry)
        if before:
            raise BadRequest("over the network a rule can only be added last; use the file or `reachbox allow add`")
    with locked(path) as real:
        edit = _Edit(real, actor, remote)
        names = [rule.name for rule in edit.entries]
        if entry.name in names:
            raise BadRequest(f"{path} already has a rule named {entry.name}; remove it, or choose another name")
        entry = entry.model_copy(update={"name": entry.name or next(free_names(entry.host, set(names)))})
        position = edit.position(before) if before else None
        written = {key: value for key, value in entry.model_dump(mode="json", exclude_unset=True).items() if value}
        edit.entries.insert(len(names) if position is None else position, entry)
        edit.save("add", entry, splicing.with_rule(edit.text, written, position))
    return entry


def remove(path: Path, name: str, *, actor: str, remote: bool = False) -> RuleEntry:
    with locked(path) as real:
        edit = _Edit(real, actor, remote)
        position = edit.position(name)
        entry = edit.entries.pop(position)
        if remote:
            _refuse_local_fields(entry)
        edit.save("remove", entry, splicing.without_rule(edit.text, position))
    return entry


def between(before: Allowlist, after: Allowlist) -> list[tuple[str, RuleEntry]]:
    """The removals and additions that make one into the other, order apart. A changed rule is both."""
    old, new = ({entry.content: entry for entry in allowlist.entries} for allowlist in (before, after))
    removed = [("remove", entry) for content, entry in old.items() if content not in new]
    return removed + [("add", entry) for content, entry in new.items() if content not in old]


def record(path: Path, changes: Iterable[tuple[str, RuleEntry]], *, actor: str, remote: bool) -> None:
    who = {"time": round(time.time(), 3), "actor": actor, "remote": remote}
    log.append_edits({**who, "action": action, "path": str(path), "rule": shown(entry)} for action, entry in changes)


@contextmanager
def locked(path: Path) -> Iterator[Path]:
    """The file itself, rather than a link to it, while nothing else with this state folder edits it.

    It waits, so never use it on an event loop.
    """
    real = Path(os.path.realpath(path))
    with state.writing(f"edit-{digest([os.fsencode(real)])}.lock") as lock, FileLock(lock, timeout=_LOCK_SECONDS):
        yield real


def _refuse_local_fields(entry: RuleEntry) -> None:
    if entry.local_fields:
        raise BadRequest(
            f"a rule with {', '.join(entry.local_fields)} cannot be edited over the network; "
            "use the file or `reachbox allow` on the host"
        )


class _Edit:
    def __init__(self, path: Path, actor: str, remote: bool) -> None:
        self._path, self._actor, self._remote = path, actor, remote
        self._source = source = self._read()
        self._before = Allowlist.parse(source, path)
        self.entries = list(self._before.entries)  # the caller makes this what the new text should hold
        try:
            self.text = source.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ConfigError(f"{path} is not UTF-8; save it as UTF-8 to edit it with commands") from None

    def position(self, name: str) -> int:
        names = [entry.name for entry in self.entries]
        if name not in names:
            raise BadRequest(f"{self._path} has no rule named {name!r}; `reachbox allow list` shows the names")
        return names.index(name)

    def save(self, action: str, entry: RuleEntry, text: str) -> None:
        source = text.encode("utf-8-sig" if self._source.startswith(BOM_UTF8) else "utf-8")
        if not self._holds_what_it_should(source):
            raise ConfigError(f"cannot {action} that rule without disturbing the rest of {self._path}; edit it by hand")
        if self._read() != self._source:  # an editor takes no lock
            raise ConfigError(f"somebody changed {self._path} meanwhile; {action} the rule again")
        try:
            replace_files({self._path: source})
        except OSError as error:
            raise ConfigError(f"cannot write {self._path}: {error.strerror}") from None
        record(self._path, [(action, entry)], actor=self._actor, remote=self._remote)

    def _read(self) -> bytes:
        return read_source(self._path) if self._path.exists() else b""

    def _holds_what_it_should(self, source: bytes) -> bool:
        """It may not, if other rules lean on this one's YAML anchor. Names that were made up may move."""
        with suppress(ConfigError):
            after = Allowlist.parse(source, self._path)
            found, wanted = ([rule.content for rule in rules] for rules in (after.entries, self.entries))
            return found == wanted and after.budget == self._before.budget
        return False
