"""What `pip install .` brings, with no extra.

`python -m tests.installing.plain` makes it, so that the tests fetch nothing.
"""

import re
import sys

from reachbox.installing.environments import ANY_INDEX, cached, make_venv, uv
from tests.support import ROOT

PROJECT, LOCK = ROOT / "pyproject.toml", ROOT / "requirements-dev.lock"


def dependencies():
    """An environment that has them, and not Reachbox itself."""
    return cached("plain", [PROJECT.read_bytes(), LOCK.read_bytes(), sys.version.encode()], _install)


def _install(folder):
    """The lock's versions, except that the installer may still choose mcp 1.x, as a user's could."""
    pins = re.findall(r"^\w[^\\\n]*", LOCK.read_text(), re.MULTILINE)
    (constraints := folder / "constraints.txt").write_text("\n".join(pins).replace("\nmcp==", "\nmcp<="))
    make_venv(folder, sys.executable)
    options = "--compile-bytecode", *ANY_INDEX, "--constraints", constraints
    uv("pip", "install", "--python", folder, *options, "--requirements", PROJECT)


if __name__ == "__main__":
    print(dependencies())
