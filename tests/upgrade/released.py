"""The released Reachbox, installed from this repository's history.

`python -m tests.upgrade.released` installs it and prepares its sandbox, so that the tests fetch nothing.
"""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

from reachbox.installing.environments import ANY_INDEX, cached, uv

COMMIT = "cc85d0944954ef0ff4bb20ec9ed5269422022528"
EXTRAS = "postgres,cluster"


def python():
    return cached("released", [COMMIT.encode(), EXTRAS.encode(), sys.version.encode()], _install) / "bin" / "python"


def _install(folder):
    archive = subprocess.run(["git", "-C", Path(__file__).parents[2], "archive", COMMIT], capture_output=True)
    assert archive.returncode == 0, f"the upgrade test needs a clone with its whole history: {archive.stderr.decode()}"
    source = folder / "source"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(source)
    lock = source / "requirements-dev.lock"  # that commit's own versions, whatever this one depends on
    uv("venv", "--quiet", "--allow-existing", "--no-project", "--python", sys.executable, folder)
    pinned = "--constraints", lock, "--build-constraints", lock
    uv(
        "pip",
        "install",
        "--compile-bytecode",
        "--python",
        folder,
        *ANY_INDEX,
        *pinned,
        f"reachbox[{EXTRAS}] @ {source.as_uri()}",
    )


if __name__ == "__main__":
    subprocess.run([python(), "-m", "reachbox", "setup"], check=True)
    print(python())
