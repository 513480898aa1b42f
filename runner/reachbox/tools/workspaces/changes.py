"""What one call changed in a workspace, and how that joins what other calls have changed since it began.

Only two changes to one file's contents, two different modes for one file, and a file against a folder conflict.
"""

import stat
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from reachbox.sandbox.result import Attributes
from reachbox.tools.workspaces.errors import Conflict, Deleted
from reachbox.tools.workspaces.manifest import File, Manifest, folders_of

_NEW_FILE, _NEW_FOLDER = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755


@dataclass(frozen=True)
class Changes:
    base: Manifest | None  # what the call began with; with none, the last writer wins
    written: Mapping[str, File]
    deleted: Collection[str]  # files, and folders, which stay for as long as they hold something
    attributes: Mapping[str, Attributes] | None  # with none, modes stay, and what changed has the present time
    now_ns: int

    def applied_to(self, current: Manifest) -> Manifest:
        """Raises Conflict."""
        base = current if self.base is None else self.base
        if base.number not in (0, current.number):
            raise Deleted
        after, folders = current.edited(), base.folders & {*self.deleted}
        for path in (*self.written, *{*self.deleted} - folders):
            if current.get(path) != base.get(path):
                raise _changed(path)
            if after.pop(path, None):
                del after.attributes[path]
        if self.base is None and (covered := current.folders & self.written.keys()):  # unless they hold files
            folders |= covered | {path for path in current.folders if not covered.isdisjoint(folders_of(path))}
        for path in folders - after.keys():
            after.attributes.pop(path, None)
        for path, file in self.written.items():
            if path in after.attributes:
                raise _clash(path)
            mode = current.attributes[path].mode if path in current else _NEW_FILE
            after[path], after.attributes[path] = file, Attributes(mode, self.now_ns)
        for path, attributes in (self.attributes or {}).items():
            self._set(path, attributes, base, after)
        self._add_folders(after, current, base)
        if self.attributes is None:
            self._stamp_folders(after, after.attributes.keys() ^ current.attributes.keys())
        return after

    def were_made(self, current: Manifest) -> bool:
        """For a commit that got no answer."""
        if self.written:
            return bool(self.written.items() & current.items())
        if not current.keys().isdisjoint(self.deleted):
            return False
        folders = (current if self.base is None else self.base).folders & {*self.deleted}
        try:
            return replace(self, deleted=folders).applied_to(current).attributes == current.attributes
        except Conflict:
            return False

    def _set(self, path: str, new: Attributes, base: Manifest, after: Manifest) -> None:
        """Takes only the parts that this call changed, so that another call's change to the other part stays."""
        old, now = base.attributes.get(path), after.attributes.get(path)
        if not old or old.is_folder != new.is_folder:
            if now and now.is_folder != new.is_folder:
                raise _clash(path)
            if new.is_folder or path in self.written:
                after.attributes[path] = new
        elif now and now.is_folder == new.is_folder:  # else another call has removed it
            if len({old.mode, now.mode, new.mode}) == 3 and not new.is_folder:
                raise _changed(path)
            timed = path in self.written or (new.mtime_ns != old.mtime_ns and after.get(path) == base.get(path))
            after.attributes[path] = Attributes(
                now.mode if new.mode == old.mode else new.mode, new.mtime_ns if timed else now.mtime_ns
            )

    def _add_folders(self, after: Manifest, current: Manifest, base: Manifest) -> None:
        """Whatever is in a folder keeps it, or brings it back."""
        for path in [*after.attributes]:
            for folder in folders_of(path):
                if folder in after:
                    raise _clash(folder)
                if folder in after.attributes:
                    break
                known = (each.get(folder) for each in (self.attributes or {}, current.attributes, base.attributes))
                made = Attributes(_NEW_FOLDER, self.now_ns)
                after.attributes[folder] = next((each for each in known if each and each.is_folder), made)

    def _stamp_folders(self, after: Manifest, added_or_removed: Iterable[str]) -> None:
        for folder in {path.rpartition("/")[0] for path in added_or_removed} & after.folders:
            after.attributes[folder] = Attributes(after.attributes[folder].mode, self.now_ns)


def _changed(path: str) -> Conflict:
    return Conflict(f"another call changed {path!r} meanwhile")


def _clash(path: str) -> Conflict:
    return Conflict(f"{path!r} would be both a file and a folder")
