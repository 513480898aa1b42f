"""Workspaces: the files and folders that last between a subject's calls."""

from reachbox.tools.workspaces.errors import Conflict, DatabaseDown, Deleted, OverQuota
from reachbox.tools.workspaces.manifest import File, Manifest, own_path
from reachbox.tools.workspaces.rows import WorkspaceInfo
from reachbox.tools.workspaces.storage import Workspaces

__all__ = [
    "Conflict",
    "DatabaseDown",
    "Deleted",
    "File",
    "Manifest",
    "OverQuota",
    "WorkspaceInfo",
    "Workspaces",
    "own_path",
]
