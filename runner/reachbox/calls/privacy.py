"""What must be hidden in the records of one call, beyond what patterns find."""

import itertools
from collections.abc import Iterator
from typing import Any

from reachbox.calls.call import Request, Trail
from reachbox.calls.tool import Tool
from reachbox.credentials import is_secret_name
from reachbox.redaction import MAX_KEYS, Redactor

_SHORTEST = 6  # as for a connection's secrets: a shorter one would be found in ordinary words


def redactor_for(request: Request, trail: Trail, values: Any) -> Redactor:
    """``values`` are searched for marked fields, so that what those hold is hidden in other places too."""
    secrets, marked = [*_credentials_in(request.args)], []
    if tool := trail.tool:
        secrets += tool.secrets
        marked += _marked_by(tool)
    return Redactor(secrets, marked, values)


def _marked_by(tool: Tool) -> list[str]:
    """A route's tools and a stand-in answer in the trail of the tool that was called."""
    return [name for each in (tool, *tool.members, *tool.stand_ins) for name in each.spec.redact]


def _credentials_in(args: Any, depth: int = 3) -> Iterator[str]:
    """An upstream's error, or a script's output, may repeat a password that was an argument."""
    if depth and isinstance(args, dict):
        for name, value in itertools.islice(args.items(), MAX_KEYS):
            if not isinstance(value, str):
                yield from _credentials_in(value, depth - 1)
            elif len(value) >= _SHORTEST and is_secret_name(str(name)[-100:]):
                yield value
