"""Which file a file tool's ``path`` means."""

import posixpath
import stat
from collections.abc import Collection
from itertools import filterfalse

from reachbox.calls.call import Call
from reachbox.calls.envelope import Code, Fault
from reachbox.tools.sandbox.runtime import among
from reachbox.tools.workspaces import Manifest, own_path
from reachbox.tools.workspaces.manifest import folders_of
from reachbox_guest import layout
from reachbox_guest.filetools import lookalikes

SURVEYS = ("list_files", "search_files")


def given_path(call: Call) -> str:
    """A name in the workspace, an absolute path under /data, or for a survey of everything, nothing."""
    given: str = call.args.get("path", "")
    path = posixpath.normpath(given)
    if alias := next((alias for alias in layout.ALIASES if among(path, [alias])), None):
        path = layout.WORK + path.removeprefix(alias)
    if call.tool.name in SURVEYS and path in (".", "/", layout.WORK):
        return ""
    if among(path, layout.WRITABLE[1:]):
        message = f"{given[:200]!r} is in a folder that only a run sees, and that ends with it"
        raise Fault(Code.INVALID_ARGS, message, "Save the file in the workspace, such as out/a.png.")
    if not among(path, [layout.DATA]) or "\0" in path:
        return own_path(path if ".." not in given.split("/") else given)
    if call.tool.writes:
        raise Fault(Code.PERMISSION_DENIED, "/data is read-only", "Write a copy in the workspace instead.")
    return path


def true_path(path: str, manifest: Manifest) -> str:
    """As the workspace spells it, or as much of it as exists. The container finds those under /data."""
    if not path or path.startswith("/") or path in manifest.attributes:
        return path

    def entries(folder: str) -> list[str]:
        """A plain name looks only like itself, so in a large folder few have to be compared."""
        names = manifest.children(folder)
        return [*filterfalse(str.isascii, names), *(part for part in plain if part in names)]

    plain = {part for part in lookalikes.fold(path).split("/") if part.isascii()}
    try:
        return lookalikes.true_path(path, entries)
    except lookalikes.AmbiguousName as error:
        raise Fault(Code.INVALID_ARGS, str(error)) from None


def entries_below(path: str, manifest: Manifest) -> dict[str, int]:
    """The files there with their sizes, and the empty folders, which end in a slash."""
    found = {}
    for name in (path, *manifest.below(path)):
        if name in manifest:
            found[name] = manifest[name].size
        elif name in manifest.attributes and not manifest.children(name):
            found[f"{name}/"] = 0
    return found


def are_readable(files: Collection[str], manifest: Manifest) -> bool:
    """Whether their modes, and those of their folders, let a script read them."""
    folders = {folder for path in files for folder in folders_of(path)}
    needs = ((files, stat.S_IRUSR), (folders, stat.S_IXUSR))
    return all(manifest.attributes[path].mode & right for group, right in needs for path in group)


def names_to_suggest(path: str, manifest: Manifest) -> list[str]:
    """For the container, in case the path is not found."""
    if path.startswith("/"):
        leaf = path[path.rindex("/") :]
        return [name for name in manifest if f"/{name}".endswith(leaf)]
    return [*manifest.attributes] if path and path not in manifest.attributes else []
