"""Versions of workspaces that a mounter holds as folders, each to be the lower layer of a run's /work."""
