"""How much one workspace may hold, and all of a subject's together. One that is over a limit may still shrink."""

from typing import NamedTuple

from reachbox.tools.workspaces.errors import OverQuota
from reachbox.tools.workspaces.manifest import Manifest
from reachbox.units import format_size
from reachbox_guest import names

MAX_WORKSPACES = 10_000  # named ones
MAX_ENTRIES = 200_000  # files and folders, which may be empty and so take none of the quota
_ELSEWHERE = "which this call cannot change; ask the user to delete a conversation or workspace that they do not need"


class Totals(NamedTuple):
    """Of all a subject's workspaces. They are kept up to date by each commit, so that none has to add them up."""

    commits: int = 0
    workspaces: int = 0
    entries: int = 0
    size: int = 0

    def after(self, old: Manifest, new: Manifest) -> "Totals":
        entries = self.entries + len(new.attributes) - len(old.attributes)
        return self._replace(entries=entries, size=self.size + new.size - old.size)


def check(before: Totals, old: Manifest, new: Manifest, quota: int) -> None:
    """Raises OverQuota unless one workspace may go from ``old`` to ``new``."""
    for kind, count, was, most in (
        ("files", len(new), len(old), names.MAX_FILES),
        ("folders", len(new.attributes) - len(new), len(old.attributes) - len(old), names.MAX_FOLDERS),
    ):
        if count > max(most, was):
            raise OverQuota(f"the workspace would hold {count:,} {kind}, over its limit of {most:,}")
    totals = before.after(old, new)
    if totals.size > max(quota, before.size):
        if (size := new.size) > quota:
            raise OverQuota(f"the workspace would hold {size:,} bytes, over its quota of {format_size(quota)}")
        raise OverQuota(
            f"the workspace would hold {size:,} bytes, but has room for {max(quota - totals.size + size, 0):,}: the "
            f"rest of the quota of {format_size(quota)} is taken by the user's other workspaces, {_ELSEWHERE}"
        )
    if totals.entries > max(MAX_ENTRIES, before.entries):
        raise OverQuota(
            f"the user's workspaces would hold over {MAX_ENTRIES:,} files and folders; most are in others, {_ELSEWHERE}"
        )


def check_count(totals: Totals) -> None:
    """Raises OverQuota unless there may be one more workspace."""
    if totals.workspaces >= MAX_WORKSPACES:
        raise OverQuota(f"this would be a new workspace, but the user has {MAX_WORKSPACES:,} others, {_ELSEWHERE}")
