"""The built-in toolsets: the sandbox tools, and ``fetch_url``."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from reachbox.calls.adapter import Services, Toolset
from reachbox.tools.fetch import Fetch
from reachbox.tools.sandbox import Sandbox


def builtin_toolsets(
    *, sandbox: bool = True, data: Path | str | None = None, out: Path | str | None = None, e2b: bool = False
) -> tuple[Callable[[Services], Toolset], ...]:
    """For ``Reach``. ``data`` is /data to every sandbox tool, and produced files also land in ``out``.

    ``e2b`` adds what ``reachbox serve --e2b-port`` needs.
    """
    if e2b and sandbox:
        from reachbox.tools.e2b.toolset import E2bToolset  # start-up time

        return partial(E2bToolset, data=data, out=out), Fetch
    return (partial(Sandbox, data=data, out=out), Fetch) if sandbox else (Fetch,)
