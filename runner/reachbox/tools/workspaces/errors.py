"""Why a workspace was not changed."""

from reachbox.errors import BadRequest, Unavailable


class Conflict(BadRequest):
    """Another call changed the same path first. Nothing was saved."""


class Deleted(Conflict):
    def __init__(self) -> None:
        super().__init__("the workspace was deleted meanwhile")


class OverQuota(BadRequest):
    """The subject's workspaces would hold too much. Nothing was saved."""


class ContentsMissing(Unavailable):
    def __init__(self) -> None:
        super().__init__("a workspace file's contents are missing; the operator must restore the blobs folder")


class DatabaseDown(Unavailable):
    """The manifest cannot be read or saved, which may pass by itself. Nothing was saved."""
