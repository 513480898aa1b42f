"""What one call changed in a workspace, and how that joins what other calls have changed since it began.

Only two changes to one file's contents, two different modes for one file, and a file against a folder conflict.
"""

import stat
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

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
    # Files of ``base`` under new names. Each keeps its blob, so its old name must be deleted, written or moved to.
    moved: Mapping[str, File] = field(default_factory=dict)

    def applied_to(self, current: Manifest) -> Manifest:
        """Raises Conflict."""
        base = current if self.base is None else self.base
        if base.number not in (0, current.number):
            raise Deleted
        after, folders = current.edited(), {*filter(base.is_folder, self.deleted)}
        placed = {**self.moved, **self.written}
        for path in (*placed, *{*self.deleted} - folders):
            if current.get(path) != base.get(path):
                raise _changed(path)
            if path in after and path not in placed:
                after.drop(path)
        for covered in filter(current.is_folder, self.written if self.base is None else ()):  # unless they hold files
            folders |= {covered, *current.below(covered)}
        for path in filter(after.is_folder, folders):
            after.drop(path)
        for path, file in placed.items():
            if after.is_folder(path):
                raise _clash(path)
            mode = current.attributes[path].mode if path in current else _NEW_FILE
            after.put(path, Attributes(mode, self.now_ns), file)
        for path, attributes in (self.attributes or {}).items():
            self._set(path, attributes, base, after)
        self._add_folders(after, current, base)
        if self.attributes is None:
            self._stamp_folders(after, current)
        return after

    def were_made(self, current: Manifest) -> bool:
        """For a commit that got no answer."""
        if placed := self.written or self.moved:
            return any(current.get(path) == file for path, file in placed.items())
        if any(path in current for path in self.deleted):
            return False
        folders = {*filter((current if self.base is None else self.base).is_folder, self.deleted)}
        try:
            return replace(self, deleted=folders).applied_to(current).attributes == current.attributes
        except Conflict:
            return False

    def _set(self, path: str, new: Attributes, base: Manifest, after: Manifest) -> None:
        """Takes only the parts that this call changed, so that another call's change to the other part stays."""
        old, now = base.attributes.get(path), after.attributes.get(path)
        placed = path in self.written or path in self.moved
        if not old or old.is_folder != new.is_folder:
            if now and now.is_folder != new.is_folder:
                raise _clash(path)
            if new.is_folder or placed:
                after.put(path, new)
        elif now and now.is_folder == new.is_folder:  # else another call has removed it
            if len({old.mode, now.mode, new.mode}) == 3 and not new.is_folder:
                raise _changed(path)
            timed = placed or (new.mtime_ns != old.mtime_ns and after.get(path) == base.get(path))
            mode = now.mode if new.mode == old.mode else new.mode
            after.put(path, Attributes(mode, new.mtime_ns if timed else now.mtime_ns))

    def _add_folders(self, after: Manifest, current: Manifest, base: Manifest) -> None:
        """Whatever is in a folder keeps it, or brings it back."""
        for path in [*after.edits]:
            holds = not after.is_folder(path) and after.children(path)
            for folder in folders_of(f"{path}/") if holds else folders_of(path) if path in after.attributes else ():
                if folder in after:
                    raise _clash(folder)
                if folder in after.attributes:
                    break
                known = (each.get(folder) for each in (self.attributes or {}, current.attributes, base.attributes))
                made = Attributes(_NEW_FOLDER, self.now_ns)
                after.put(folder, next((each for each in known if each and each.is_folder), made))

    def _stamp_folders(self, after: Manifest, current: Manifest) -> None:
        """Those in which something was added or removed."""
        moved = [path for path in after.edits if (path in after.attributes) != (path in current.attributes)]
        for folder in filter(after.is_folder, {path.rpartition("/")[0] for path in moved}):
            after.put(folder, Attributes(after.attributes[folder].mode, self.now_ns))


def _changed(path: str) -> Conflict:
    return Conflict(f"another call changed {path!r} meanwhile")


def _clash(path: str) -> Conflict:
    return Conflict(f"{path!r} would be both a file and a folder")
