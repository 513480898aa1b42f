"""Names the command that installs a missing driver."""

import contextlib
import json
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, distribution
from urllib.parse import urlsplit
from urllib.request import url2pathname

from reachbox.errors import ConfigError


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise ConfigError(f"this needs the {extra} extra; install it with: {install_command(extra)}") from None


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
