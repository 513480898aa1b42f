"""The toolsets whose built-in tools every catalogue has."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from reachbox.calls.adapter import Services, Toolset
from reachbox.tools.fetch import Fetch
from reachbox.tools.sandbox import Sandbox


def chosen(
    *, sandbox: bool = True, data: Path | str | None = None, out: Path | str | None = None
) -> tuple[Callable[[Services], Toolset], ...]:
    """``data`` is /data to every sandbox tool, and produced files also land in ``out``."""
    return (partial(Sandbox, data=data, out=out), Fetch) if sandbox else (Fetch,)


DEFAULT = chosen()
