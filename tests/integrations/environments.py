"""Environments in which this checkout is installed beside frameworks that the development lock cannot hold.

`python -m tests.integrations.environments` makes them, so that the tests fetch nothing.
"""

import sys
from pathlib import Path

from reachbox.installing.environments import ANY_INDEX, cached, make_venv, uv
from tests.support import ROOT

NAMES = "langchain", "openai_agents"


def python(name):
    lock = Path(__file__).with_name(f"{name}.lock")

    def install(folder):
        make_venv(folder, sys.executable)
        uv("pip", "install", "--python", folder, "--require-hashes", *ANY_INDEX, "--requirements", lock)
        uv("pip", "install", "--python", folder, "--no-deps", "--editable", ROOT)

    key = [lock.read_bytes(), (ROOT / "pyproject.toml").read_bytes(), bytes(ROOT), sys.version.encode()]
    return cached(name, key, install) / "bin" / "python"


if __name__ == "__main__":
    print(*map(python, NAMES), sep="\n")
