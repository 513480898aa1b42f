"""What a container begins with when it wakes a session or copies one, and what the model is told of that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from reachbox.config.limits import Limits
from reachbox.config.settings import SandboxSettings
from reachbox.sandbox.request import ContainerOptions, RunOptions
from reachbox.snapshots import SnapshotInfo
from reachbox.tools.sandbox.limits import limits_for

_MOST_NAMED, _MOST_WARNINGS = 20, 3


@dataclass
class Untold:
    """What no reply has said yet. It goes to sleep with its session, since a caller may leave before its reply."""

    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()  # of what was lost
    skipped: dict[str, str] = field(default_factory=dict)

    def add_to(self, data: dict[str, Any]) -> None:
        """What was lost comes before the reply's other notes, since it may explain them."""
        lost = [*self.warnings]
        if self.skipped:
            data["skipped"] = self.skipped | data.get("skipped", {})
            listed = some_of([*self.skipped])
            lost.append(f"These did not survive, so make them again if you need them: {listed}. See skipped for why.")
        data["notes"] = [*lost, *data["notes"], *self.notes]


@dataclass(frozen=True)
class StartingState:
    snapshot: SnapshotInfo | None = None
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def limits(self, needed: Limits, settings: SandboxSettings) -> Limits:
        """With as much memory as the variables had, if the operator still allows that."""
        if not self.snapshot:
            return needed
        details = self.snapshot.details
        most = max(int(settings.ceiling.memory), int(settings.limits.memory)) + details.get("memory_for_files", 0)
        return replace(needed, memory=max(int(needed.memory), min(details["limits"]["memory"], most)))

    def options(self, packages: Sequence[str], settings: SandboxSettings) -> ContainerOptions:
        """The files are the workspace's."""
        if not self.snapshot:
            return {"packages": packages}
        return {"packages": self._packages(packages, settings), "snapshot": self.snapshot.id, "snapshot_files": False}

    def bare_options(self, limits: Mapping[str, Any], packages: Sequence[str], settings: SandboxSettings) -> RunOptions:
        """For a run with no workspace, which gets the snapshot's files too, and room for them as in a workspace."""
        usual = limits_for(settings.limits, self.snapshot.details.get("room", 0)) if self.snapshot else settings.limits
        return RunOptions(
            limits=replace(self.limits(usual, settings), **limits),
            packages=self._packages(packages, settings),
            snapshot=self.snapshot.id if self.snapshot else None,
        )

    def _packages(self, wanted: Sequence[str], settings: SandboxSettings) -> Sequence[str]:
        """With those that the variables had, if the operator still allows them."""
        details: Mapping[str, Any] = self.snapshot.details if self.snapshot else {}
        if not (had := [*details.get("packages", ()), *details.get("added", {}).values()]):
            return wanted
        from reachbox.sandbox.pip.allowed import AllowedPackages, merged, provided_by  # slow to import

        requirements = filter(None, map(provided_by, filter(None, had)))
        return merged([*AllowedPackages(settings.packages).choose_all(map(str, requirements)), *wanted])


def some_of(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(name[:100] for name in names[:_MOST_NAMED]) + f" and {rest} more" * (rest > 0)


def began(name: str, problem: str | None) -> StartingState:
    lost = [f"The variables of session {name!r} were lost: {problem}."] if problem else []
    return StartingState(None, [f"This call began session {name!r}, so it had no earlier variables."], lost)


def woke(name: str, snapshot: SnapshotInfo, problem: str | None) -> StartingState:
    return StartingState(
        snapshot, [f"Session {name!r} slept, and this call woke it."], _warnings(name, snapshot, problem)
    )


def copied(name: str, snapshot: SnapshotInfo, problem: str | None) -> StartingState:
    note = f"This call began with a copy of the variables of session {name!r}."
    return StartingState(snapshot, [note], _warnings(name, snapshot, problem))


def loaded(snapshot: SnapshotInfo) -> StartingState:
    return StartingState(snapshot, [f"This call began with the variables of snapshot {snapshot.id}."])


def _warnings(name: str, snapshot: SnapshotInfo, problem: str | None) -> list[str]:
    when = datetime.fromtimestamp(snapshot.created_at, UTC)
    older = (
        f"Session {name!r} is back at the older variables that it had at {when:%Y-%m-%d %H:%M:%S} UTC, and this call "
        f"ran with those. What later calls did to them is lost: {problem}. The workspace's files are up to date."
    )
    return [*snapshot.details.get("untold", ())[-_MOST_WARNINGS:], *[older] * bool(problem)]
