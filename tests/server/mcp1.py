"""The environment of the 1.x MCP client. `python -m tests.server.mcp1` makes it, so that the tests fetch nothing."""

import sys
from pathlib import Path

from reachbox.installing.environments import cached, install

LOCK = Path(__file__).with_name("mcp1.lock")


def python():
    key = [LOCK.read_bytes(), sys.version.encode()]
    return cached("mcp1", key, lambda folder: install(folder, LOCK, sys.executable)) / "bin" / "python"


if __name__ == "__main__":
    print(python())
