"""What is known of a sandbox apart from its contents. It is stored with the sandbox's snapshot."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from reachbox.calls.call import sha
from reachbox.sandbox.interactive import SavedSession
from reachbox.tools.e2b.tokens import TokenGrant

Position = tuple[float, str]  # in a listing

_MOST_GRANTS = 32
_MOST_NAMED = 20


def new_sandbox_id() -> str:
    return "i" + os.urandom(10).hex()


def in_words(lost: Mapping[str, str]) -> str:
    named = [f"{name:.200} ({why:.200})" for name, why in lost.items()]
    return "; ".join(named[:_MOST_NAMED]) + f"; and {len(named) - _MOST_NAMED} more" * (len(named) > _MOST_NAMED)


class SandboxRecord(msgspec.Struct, kw_only=True):
    id: str
    subject: str
    template: str
    metadata: dict[str, str]
    envs: dict[str, str]
    cpus: float
    memory: int
    disk: int
    started_at: float
    end_at: float
    offline: bool = False
    allow_internet_access: bool | None = None  # as it was asked for, as is `network`
    network: dict[str, object] | None = None
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: bool = False
    timeout: float = 0  # that it was made with
    retention: int | None = None  # seconds for which it is kept while paused
    paused: bool = False
    files_only: bool = False  # its variables are dropped as it resumes
    not_carried: dict[str, str] = {}  # by its last pause, or the fork or snapshot that it came from
    told: bool = True  # of those, on a cell's or a command's stderr
    grants: dict[str, TokenGrant] = {}  # by the hash of a token
    expires_at: float | None = None  # while it is paused

    @property
    def position(self) -> Position:
        return self.started_at, self.id

    def grant(self, token: str, grant: TokenGrant) -> None:
        self.grants.pop(digest := sha(token), None)
        self.grants = dict([*self.grants.items(), (digest, grant)][-_MOST_GRANTS:])

    def note_lost(self, lost: Mapping[str, str]) -> None:
        """Beside any that no cell or command has told of yet."""
        self.not_carried = {**({} if self.told else self.not_carried), **lost}
        self.told = not self.not_carried


class StoredSandbox(msgspec.Struct):
    """A paused sandbox, one that was running when its server stopped, or the snapshot of one."""

    name: str
    record: SandboxRecord
    saved: SavedSession

    def at(self, now: float) -> "StoredSandbox":
        """No timer runs for one that is stored, so it may have reached its timeout since."""
        if self.record.auto_pause and not self.record.paused and now >= self.record.end_at:
            self.record.paused, self.record.files_only = True, not self.record.auto_pause_memory
        return self


@dataclass(frozen=True, kw_only=True)
class PageWanted:
    limit: int = 100
    after: Position | None = None
    newest_first: bool = True

    def includes(self, position: Position) -> bool:
        return not self.after or (position < self.after if self.newest_first else position > self.after)


@dataclass(frozen=True, kw_only=True)
class SandboxFilter:
    metadata: Mapping[str, str] = field(default_factory=dict)
    states: frozenset[str] = frozenset()
    template: str | None = None
    started_after: float = 0

    def matches(self, record: SandboxRecord) -> bool:
        return (
            self.metadata.items() <= record.metadata.items()
            and (not self.states or ("paused" if record.paused else "running") in self.states)
            and self.template in (None, record.template)
            and round(record.started_at, 6) >= self.started_after
        )
