"""Which workspace a call is made in. The application names it, never the model."""

from typing import NamedTuple

from reachbox.calls.caller import is_label
from reachbox.calls.values import digest
from reachbox.errors import BadRequest


class WorkspaceId(NamedTuple):
    subject: str
    name: str = ""  # empty for the subject's default workspace, which no name can stand for


def in_workspace(name: str | None, text: str) -> str:
    """A key, a digest or a session's name, made different for each workspace. In the default one it stays as it is."""
    return f"{text}\n{digest(name)}" if name else text


def is_hidden(private_to: str | None, asked_in: str | None) -> bool:
    """Whether a record is private to another workspace. The application itself asks in none, and sees them all."""
    return None not in (private_to, asked_in) and private_to != asked_in


def chosen_name(mode: str, conversation_id: object, *given: object) -> str | None:
    """The name that was given, or else the conversation's if ``sandbox.workspaces`` says so. None for the default."""
    return agreed_name(*given) or (agreed_name(conversation_id) if mode == "conversation" else None)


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
