"""What the host notes of a session, so that a container which starts from its snapshot is like it."""

from collections.abc import Sequence
from typing import Any

import msgspec

from reachbox.config.limits import Limits
from reachbox.sandbox.request import RunRequest
from reachbox.sandbox.result import Result
from reachbox_guest import layout

_MAX_HINTS = 500
_LONGEST_NAME = 200


class Details(msgspec.Struct):
    limits: dict[str, Any]
    packages: list[str] = []  # that it began with
    added: dict[str, str] = {}  # by pip: name -> requirement
    startup: dict[str, str] = {}  # variables that its interpreter read as it started
    variables: list[str] = []  # that it may have set, and a library may read as it loads
    folders: list[str] | None = None  # that it may have put on its path
    modules: list[str] = []  # that its state imports
    entries: int = 0  # files and folders
    room: int = 0  # that its files take in /work

    @classmethod
    def of(cls, first: RunRequest, origin: "Details | None") -> "Details":
        """For a new container. What pip had added to the one before is among its packages from the start."""
        named = origin.packages if origin and first.given_packages is None else first.packages
        added = origin.added if origin and first.given_packages is None else {}
        limits = dict(vars(first.container_limits))
        return msgspec.structs.replace(origin or cls({}), limits=limits, packages=[*named], added=added)

    def note(self, request: RunRequest, hints: dict[str, Any] | None, result: Result, *, first: bool) -> None:
        """Of a cell that has run."""
        if result.package_changes:
            changed = {**self.added, **result.package_changes}
            self.added = {name: requirement for name, requirement in changed.items() if requirement}
        if request.lang != "python":
            return
        if first:
            self.startup = self.startup | {
                name: value for name, value in request.env.items() if name.startswith(layout.READ_AT_START)
            }
        if request.env or hints:
            named = (name for name, _ in hints["variables"]) if hints else ()
            self.variables = _joined(self.variables, [*request.env, *named])
        if hints and hints["folders"] is not None:
            self.folders = _joined(self.folders or [], hints["folders"])

    def hints(self, own: dict[str, Any] | None) -> dict[str, Any] | None:
        """Those of a run's own code, with what loading will change before it imports."""
        if not self.variables and self.folders is None:
            return own
        own = own or {"variables": [], "folders": None, "fresh": False}
        folders = own["folders"] if self.folders is None else [*self.folders, *(own["folders"] or ())]
        return own | {"variables": [*own["variables"], *((name, None) for name in self.variables)], "folders": folders}

    def inherited_limits(self) -> Limits:
        return Limits(**self.limits)

    def inherited_packages(self, allowed: Sequence[str]) -> Sequence[str]:
        """What pip added comes only if the operator still allows it."""
        if not self.added:
            return self.packages
        from reachbox.sandbox.pip.allowed import AllowedPackages, merged

        return merged([*self.packages, *AllowedPackages(allowed).choose_all(self.added.values())])


def _joined(old: list[str], new: list[str]) -> list[str]:
    return [name for name in dict.fromkeys((*old, *new)) if len(name) <= _LONGEST_NAME][-_MAX_HINTS:]
