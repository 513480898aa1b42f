from reachbox.store.commit_counts import CommitCounts as Glance
from reachbox.store.tables import loose_blobs, workspace_files, workspaces

__all__ = ["Glance", "loose_blobs", "workspace_files", "workspaces"]
