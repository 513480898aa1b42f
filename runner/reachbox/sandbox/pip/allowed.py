"""The operator's list of packages, ``sandbox.packages``, and what it lets a request have."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from reachbox.sandbox.backends.packages import plain_requirement

HOW_TO_ALLOW = "The operator allows a package by adding it under sandbox.packages in Reachbox's settings."


class AllowedPackages:
    def __init__(self, entries: Sequence[str]) -> None:
        self._entries = {entry: requirement for entry in entries if (requirement := provided_by(entry))}

    def __str__(self) -> str:
        return ", ".join(map(str, self._entries.values())) or "none"

    def __contains__(self, entry: str) -> bool:
        return entry in self._entries

    def __getitem__(self, entry: str) -> Requirement:
        return self._entries[entry]

    def named(self, name: str) -> dict[str, Requirement]:
        """The entries for one package, the last first."""
        return {entry: own for entry, own in reversed(self._entries.items()) if name_of(own) == canonicalize_name(name)}

    def choose(self, asked: Requirement) -> str | None:
        """What to install: an entry, narrowed to the versions that were asked for. It has the entry's own extras."""
        for entry, own in sorted(self.named(asked.name).items(), key=lambda pair: not asked.extras <= pair[1].extras):
            pins = [clause.version for clause in own.specifier if clause.operator == "==" and "*" not in clause.version]
            if not pins:
                narrowed = Requirement(str(own))
                narrowed.specifier &= asked.specifier
                return entry if narrowed == own else str(narrowed)
            if asked.specifier.contains(pins[0], prereleases=True):
                return entry
        return None

    def choose_all(self, requirements: Iterable[str]) -> list[str]:
        """Leaves out those that are not allowed."""
        return [*filter(None, map(self.choose, filter(None, map(plain_requirement, requirements))))]


def provided_by(package: str) -> Requirement | None:
    """A requirement as it is, and a wheel's file as its name and version."""
    if not package.endswith(".whl"):
        return plain_requirement(package)
    try:
        name, version, *_ = parse_wheel_filename(Path(package).name)
    except InvalidWheelFilename:
        return None
    return Requirement(f"{name}=={version}")


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def merged(packages: Sequence[str]) -> tuple[str, ...]:
    """Of several that name one package, the last."""
    by_name = {name_of(own) if (own := provided_by(package)) else package: package for package in packages}
    return tuple(sorted(by_name.values()))
