"""Workspaces: the files and folders that last between a subject's calls."""

from reachbox.tools.workspaces.manifest import File, Manifest, own_path
from reachbox.tools.workspaces.storage import Conflict, DatabaseDown, OverQuota, Workspaces

__all__ = ["Conflict", "DatabaseDown", "File", "Manifest", "OverQuota", "Workspaces", "own_path"]
