"""Which workspace a call is made in. The application names it, never the model."""

from typing import NamedTuple

from reachbox.calls.caller import is_label
from reachbox.errors import BadRequest


class WorkspaceId(NamedTuple):
    subject: str
    name: str = ""  # empty for the subject's default workspace, which no name can stand for


def agreed_name(*given: object) -> str | None:
    """The one name among those that were given, if any was. Raises BadRequest for a bad one, or two that differ."""
    agreed = None
    for name in given:
        if name is None:
            continue
        if not (isinstance(name, str) and is_label(name)):
            raise BadRequest(
                f"a workspace's name is 1 to 255 printable characters with no space at either end, not {name!r:.80}"
            )
        if agreed not in (None, name):
            raise BadRequest(f"two workspaces were named, {agreed!r:.80} and {name!r:.80}; name one")
        agreed = name
    return agreed
