"""Compares a node's files with the cluster's, and moves one to the other, without ever losing an edit."""

import logging
import socket
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection, select

from reachbox.calls.values import digest
from reachbox.errors import ConfigError
from reachbox.jobs.cluster.config_files import ConfigFiles, Files, Mark
from reachbox.store.locks import take_turn
from reachbox.store.tables import shared

REMEDY = "`reachbox config push` gives the cluster this node's, and `reachbox config pull` takes the cluster's"
_NONE: Mark = (0, "")  # of a cluster that has no files yet
_LOCK = "7265616366"  # any hexadecimal number that all nodes agree on

log = logging.getLogger("reachbox.cluster")


@dataclass(frozen=True)
class Comparison:
    """Three ways: the cluster's latest version, the files here, and the version that those were last synced with."""

    version: int  # 0 while the cluster has none
    cluster: Files
    here: Files
    base: Files | None  # None if that is not known

    @cached_property
    def edited(self) -> list[str]:
        """The files that differ from the cluster's because of a change made here, or for all that is known."""
        differing = (name for name in {*self.cluster, *self.here} if self.here.get(name) != self.cluster.get(name))
        return sorted(name for name in differing if self.base is None or self.here.get(name) != self.base.get(name))

    @property
    def conflicts(self) -> list[str]:
        return [name for name in self.edited if self.base is None or self.cluster.get(name) != self.base.get(name)]

    @property
    def damaged(self) -> list[str]:
        """What looks like an accident: a root with nothing left, or a file that is emptied or cut off in mid-line."""
        roots, found = {name.partition("/")[0] for name in self.here}, []
        for name in self.edited:
            old, new = (self.base or {}).get(name, ""), self.here.get(name)
            if (root := name.partition("/")[0]) not in roots:
                found.append(root)
            elif new is not None and old.startswith(new) and old != new:
                found += [name] * (not new or not {new[-1], old[len(new)]} & {"\r", "\n"})
        return found

    @property
    def merged(self) -> Files:
        """The cluster's files with the edits made here."""
        files = {name: text for name, text in self.cluster.items() if name not in self.edited}
        return files | {name: self.here[name] for name in self.edited if name in self.here}

    @property
    def may_take(self) -> bool:
        """Whether taking the cluster's files would lose nothing."""
        return not (self.here and self.edited)


class Sync:
    """One kind of file within one transaction, during which no other node syncs. Its methods block."""

    def __init__(self, db: Connection, files: ConfigFiles) -> None:
        self._db, self.files = db, files
        if db.dialect.name == "postgresql":
            db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '30s'")  # if this node is cut off
        take_turn(db, _LOCK)
        self.compare()

    def compare(self) -> Comparison:
        versions, here = select(shared).filter_by(name=self.files.name), self.files.read()
        latest = self._db.execute(versions.order_by(shared.c.version.desc()).limit(1)).first()
        self._latest: Mark = (latest.version, latest.digest) if latest else _NONE
        self._marks = self.files.marks()
        # A mark that the database lacks is another cluster's, or of a transaction that failed.
        rows = (self._db.execute(versions.filter_by(version=at, digest=mark)).first() for at, mark in self._marks)
        otherwise: Files | None = None if latest and here and _NONE not in self._marks else {}
        base = next((row.files for row in rows if row), otherwise)
        self.now = Comparison(self._latest[0], latest.files if latest else {}, here, base)
        return self.now

    def difference(self) -> list[str]:
        return self.files.difference(self.now.cluster, self.now.here, (f"cluster-{self.now.version}", "here"))

    def take(self, files: Files) -> None:
        """Writes the cluster's files here, or those with this node's edits."""
        now = self.now
        if files != now.here:
            self.files.write(now.here, files, f"cluster version {now.version}")
            self._log("took", now.version, now.here, files)
        if self._marks != [self._latest]:
            self._mark(self._latest)
        self.now = Comparison(now.version, now.cluster, files, now.cluster)

    def publish(self) -> None:
        now, before = self.now, self._latest
        self._latest = version, mark = now.version + 1, digest(now.here)
        self._db.execute(shared.insert().values(name=self.files.name, version=version, digest=mark, files=now.here))
        self._mark(self._latest, *[before] * (now.base == now.cluster))
        self._log("published", version, now.cluster, now.here)
        self.now = Comparison(version, now.here, now.here, now.here)

    def catch_up(self) -> None:
        """A running node takes what others changed. It raises, and changes nothing, if that needs a person."""
        now, files = self.now, self.files
        if damaged := now.damaged:
            raise ConfigError(f"{files.path(damaged[0])} is gone, empty or cut short, which is not passed on; {REMEDY}")
        if now.conflicts:
            raise ConfigError(f"{files.path(now.conflicts[0])} was changed both here and on another node; {REMEDY}")
        self.take(now.merged)

    def _mark(self, *marks: Mark) -> None:
        self._marks = list(marks)
        self.files.keep_marks(marks)

    def _log(self, verb: str, version: int, before: Files, after: Files) -> None:
        change = self.files.summary(before, after)
        log.warning("%s %s version %d of the %s: %s", socket.gethostname(), verb, version, self.files.name, change)
