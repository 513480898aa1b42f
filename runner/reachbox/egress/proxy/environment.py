"""The proxy's locked environment. It needs Python 3.12: on 3.11, mitmproxy's dependencies have known holes."""

import os
import re
import shutil
import sys
from pathlib import Path

from reachbox.errors import Unavailable
from reachbox.installing.environments import cached, install, shipped, uv

_LEAST = (3, 12)
_REQUEST = ">=3.12"


def proxy_python() -> Path:
    """The environment's interpreter; the first call builds it."""
    lock = shipped("proxy/requirements.lock")
    for _ in range(2):
        folder = cached(
            "proxy",
            [lock.read_bytes()],
            lambda folder: install(folder, lock, find_python()),
            notice="installing the egress proxy",
        )
        python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        if python.exists():
            break
        shutil.rmtree(folder, ignore_errors=True)  # the Python that it was made from has been removed
    return python


def find_python() -> str:
    """A Python for the proxy: the host's, one that uv or pyenv has, or a request that makes uv download one."""
    if sys.version_info >= _LEAST:
        return sys.executable
    try:
        return uv("python", "find", "--system", "--no-project", _REQUEST).strip()
    except Unavailable:
        return _newest_of_pyenv() or _REQUEST


def _newest_of_pyenv() -> str | None:
    """uv sees only pyenv's active versions."""
    versions = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"), "versions")
    found = {
        tuple(map(int, python.parts[-3].split("."))): python
        for python in versions.glob("*/bin/python3")
        if re.fullmatch(r"3\.\d+\.\d+", python.parts[-3])
    }
    return str(found[max(found)]) if found and max(found) >= _LEAST else None
