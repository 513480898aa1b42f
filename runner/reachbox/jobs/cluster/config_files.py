"""The two kinds of file that a cluster shares, as they lie on one node's disk."""

import contextlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from reachbox.calls.catalogue.load import yaml_files
from reachbox.calls.catalogue.versions import difference, rewrite
from reachbox.config.settings import Settings
from reachbox.config.yaml import read_source
from reachbox.egress.allowlist import edit
from reachbox.egress.allowlist.injection import typed_secrets
from reachbox.egress.allowlist.load import Allowlist
from reachbox.errors import ConfigError
from reachbox.files import Stamp, replace_file, stamp
from reachbox.redaction.redactor import Redactor

Files = Mapping[str, str]  # by the number of their root, then their path below it
Mark = tuple[int, str]  # a version's number and digest

_LONGEST_LINE = 500
_NAMED_VALUE = re.compile(r"""\b(?=([\w-]+)["']?: +["']?([^"'{}#]*[^"'{}#\s$]))""")


class ConfigFiles(ABC):
    name: str

    def __init__(self, roots: tuple[Path, ...]) -> None:
        self.roots = roots
        self._marks: list[Mark] = []  # for a folder that cannot keep them

    @abstractmethod
    def summary(self, before: Files, after: Files) -> str:
        """What changed, in a line."""

    def stamps(self) -> dict[str, Stamp]:
        return {
            Path(str(number), path.relative_to(root)).as_posix(): found
            for number, root in enumerate(self.roots)
            for path in yaml_files([root])
            if (found := stamp(path))
        }

    def read(self) -> Files:
        return {name: read_source(self.path(name)).decode(errors="surrogateescape") for name in self.stamps()}

    def path(self, name: str) -> Path:
        number, *below = name.split("/")
        if int(number) >= len(self.roots) or ".." in below:
            raise ConfigError(f"another node's settings list other {self.name}; give every node the same list")
        return self.roots[int(number)].joinpath(*below)

    def sources(self, files: Files) -> dict[str, bytes]:
        """By their paths on this node."""
        return {str(self.path(name)): text.encode(errors="surrogateescape") for name, text in files.items()}

    def write(self, before: Files, after: Files, actor: str) -> None:
        if self.read() != before:
            raise ConfigError(f"somebody changed the {self.name} meanwhile")
        rewrite(self.sources(before), self.sources(after))

    def difference(self, before: Files, after: Files, labels: tuple[str, str]) -> list[str]:
        """A unified diff that may be logged."""
        return [*map(_without_secrets, difference(self.sources(before), self.sources(after), labels))]

    def marks(self) -> list[Mark]:
        """The versions that these files were last synced with, the newest first."""
        marks = set(self._marks)
        with contextlib.suppress(OSError, ValueError, TypeError):
            if path := self._marks_path():
                marks |= {(int(version), str(digest)) for version, digest in json.loads(path.read_bytes())}
        return sorted(marks, reverse=True)

    def keep_marks(self, marks: Sequence[Mark]) -> None:
        """They lie beside the files, not in a node's state, so that nodes which share the folder share them too."""
        self._marks = list(marks)
        with contextlib.suppress(OSError):
            if path := self._marks_path():
                replace_file(path, json.dumps(marks).encode())

    def _marks_path(self) -> Path | None:
        root = next((root.resolve() for root in self.roots if root.exists()), None)
        return root and (root / ".synced" if root.is_dir() else root.with_name(f".{root.name}.synced"))


class SharedToolFiles(ConfigFiles):
    name = "tool files"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.tools)

    def summary(self, before: Files, after: Files) -> str:
        names = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))
        return ", ".join(
            f"{'added' if name not in before else 'changed' if name in after else 'removed'} {self.path(name)}"
            for name in names
        )


class SharedAllowlist(ConfigFiles):
    name = "allowlist"

    def __init__(self, settings: Settings) -> None:
        super().__init__((settings.allowlist_path,))

    def parse(self, files: Files) -> Allowlist:
        return Allowlist.parse(b"".join(self.sources(files).values()), self.roots[0])

    def summary(self, before: Files, after: Files) -> str:
        changes = edit.between(self._readable(before), self._readable(after))
        return ", ".join(f"{action} rule {entry.name}" for action, entry in changes) or "no rule added or removed"

    def write(self, before: Files, after: Files, actor: str) -> None:
        with edit.locked(self.roots[0]) as path:
            super().write(before, after, actor)
            edit.record(path, edit.between(self._readable(before), self._readable(after)), actor=actor, remote=True)

    def _readable(self, files: Files) -> Allowlist:
        try:
            return self.parse(files)
        except ConfigError:
            return Allowlist(self.roots[0])


def _without_secrets(line: str) -> str:
    """It goes by the line alone, since the file may be too broken to parse."""
    return Redactor(typed_secrets(_NAMED_VALUE.findall(line[: 2 * _LONGEST_LINE]))).text(line, _LONGEST_LINE)
