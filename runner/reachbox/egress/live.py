"""An allowlist that follows its file, and the secrets and CA files that it names."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from reachbox.errors import ConfigError

if TYPE_CHECKING:
    from reachbox.egress.allowlist import Allowlist
    from reachbox_proxy.policy import Policy, Rule

logger = logging.getLogger("reachbox.egress")


class LiveAllowlist:
    """A broken file raises at first. Later it leaves the last good rules in force, and ``problem`` says why."""

    def __init__(self, path: Path | None, optional: bool, on_change: Callable[[], None]) -> None:
        self.problem: str | None = None
        self.passthrough: list[Rule] = []
        self._path = path and Path(path).absolute()
        self._on_change = on_change
        self._allowlist: Allowlist | None = None
        self._policy: Policy | None = None
        self._stamp = self._look()
        self._source: bytes | None = None
        if self._path and (self._stamp or not optional):
            self._read(self._path)
            self._compile()
            self._warn()

    @property
    def present(self) -> bool:
        return self._allowlist is not None

    @property
    def policy(self) -> "Policy":
        from reachbox_proxy.policy import Policy

        return self._policy or Policy()

    def glance(self) -> None:
        """Cheap enough for every run: refresh only if the file looks changed."""
        if self._look() != self._stamp:
            self.refresh()

    def refresh(self) -> None:
        self._stamp = self._look()
        before, allowlist = self._policy, self._allowlist
        if self._path and self._stamp:
            try:
                self._read(self._path)
            except ConfigError as error:
                self._complain(f"{error}; the last good rules stay in force")
        elif self._allowlist:
            self._allowlist = self._source = None
            self._complain(f"{self._path} is gone, so nothing is allowed")
        self._compile()
        if self._allowlist is not allowlist:
            self._warn()
        if self._policy != before:
            self._on_change()

    def _look(self) -> tuple[int, ...] | None:
        """None if there is no file."""
        try:
            found = self._path and os.stat(self._path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            return (error.errno or 0,)
        return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if found else None

    def _read(self, path: Path) -> None:
        from reachbox.documents import read_source
        from reachbox.egress.allowlist import Allowlist

        try:
            source = read_source(path)
        except ConfigError:
            self._source = None
            raise
        if source != self._source:
            self._source = source
            self._allowlist, self.problem = Allowlist.parse(source, path), None

    def _compile(self) -> None:
        self._policy = self._allowlist.policy() if self._allowlist else None
        self.passthrough = [rule for rule in self._policy.rules if rule.passthrough] if self._policy else []

    def _warn(self) -> None:
        for warning in self.policy.shadowed():
            logger.warning("%s: %s", self._path, warning)

    def _complain(self, problem: str) -> None:
        if problem != self.problem:
            logger.warning("%s", problem)
        self.problem = problem
