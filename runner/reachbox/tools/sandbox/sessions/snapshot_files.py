"""Brings a snapshot's files into the workspace of a call that starts from it. No file there is ever replaced."""

from reachbox.calls.workspace import WorkspaceId
from reachbox.sandbox.result import Attributes
from reachbox.snapshots import SnapshotEntry, SnapshotReader
from reachbox.tools.sandbox.sessions.starts import some_of
from reachbox.tools.workspaces import Manifest, Workspaces
from reachbox.tools.workspaces.manifest import folders_of
from reachbox.tools.workspaces.transfers import Transfers
from reachbox.units import MIB

_BATCH = 8 * MIB


async def add_lacking(
    reader: SnapshotReader, workspace: WorkspaceId, workspaces: Workspaces, transfers: Transfers
) -> list[str]:
    """Returns the reply's notes. Raises as a commit does, and a second try goes on where the first stopped."""
    if not (entries := await reader.entries()):
        return []
    base = await workspaces.manifest(workspace)
    lacking = [entry for entry in entries if _has_room(base, entry.path)]
    batch: dict[str, bytes] = {}
    room = _BATCH
    for file in (entry for entry in lacking if not entry.is_folder):
        if file.size > _BATCH:
            await transfers.upload(workspace, file.path, reader.read(file), file.size, base)
            continue
        if file.size > room:
            await workspaces.commit(workspace, base, batch)
            batch, room = {}, _BATCH
        batch[file.path], room = b"".join([piece async for piece in reader.read(file)]), room - file.size
    await workspaces.commit(workspace, base, batch)
    attributes = {entry.path: Attributes(entry.mode, entry.mtime_ns) for entry in lacking}
    await workspaces.commit(workspace, await workspaces.manifest(workspace), {}, attributes=attributes)
    added = [entry.path for entry in lacking if not entry.is_folder]
    differing = [entry.path for entry in entries if entry.path not in attributes and _differs(base, entry)]
    return [
        f"{text}: {some_of(paths)}."
        for text, paths in (
            ("These files of the snapshot were added to the workspace", added),
            ("The workspace has its own version of these files of the snapshot, and keeps it", differing),
        )
        if paths
    ]


def _has_room(manifest: Manifest, path: str) -> bool:
    return path not in manifest.attributes and not any(folder in manifest for folder in folders_of(path))


def _differs(manifest: Manifest, entry: SnapshotEntry) -> bool:
    if entry.is_folder:
        return False
    file, attributes = manifest.entry(entry.path)
    return not (file and attributes and (file.size, attributes.mtime_ns) == (entry.size, entry.mtime_ns))
