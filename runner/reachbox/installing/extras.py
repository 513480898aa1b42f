"""Names the command that installs a missing driver, or one that is too old."""

import contextlib
import json
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, distribution, version
from urllib.parse import urlsplit
from urllib.request import url2pathname

from reachbox.errors import ConfigError


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise ConfigError(f"this needs the {extra} extra; install it with: {install_command(extra)}") from None


def require_mcp() -> None:
    """All the rest of Reachbox works beside the 1.x SDK, so that it can share an environment with what needs that."""
    if (found := version("mcp")).startswith("1."):
        raise ConfigError(
            f"MCP needs the package mcp 2.4 or newer, and this environment has {found}; "
            'run pip install "mcp>=2.4,<3" or, if another package needs 1.x, '
            "run the server from an environment of its own"
        )


def install_command(extra: str) -> str:
    """From wherever this copy came: the project is in no index, where its bare name could fetch a stranger's."""
    try:
        origin = json.loads(distribution("reachbox").read_text("direct_url.json") or "{}")
    except PackageNotFoundError:
        origin = {}
    if "url" not in origin:
        return f'pip install "/path/to/reachbox[{extra}]"'
    if vcs := origin.get("vcs_info"):
        return f'pip install "reachbox[{extra}] @ {vcs["vcs"]}+{origin["url"]}@{vcs["commit_id"]}"'
    if origin.get("dir_info", {}).get("editable"):
        return f'pip install -e "{url2pathname(urlsplit(origin["url"]).path)}[{extra}]"'
    return f'pip install "reachbox[{extra}] @ {origin["url"]}"'
