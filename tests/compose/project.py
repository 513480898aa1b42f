"""compose.yaml and the released one, as commands. `python -m tests.compose.project` does all that needs the network."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import ROOT
from tests.upgrade.released import COMMIT

PASSWORDS = {"POSTGRES_PASSWORD": "one", "REDIS_PASSWORD": "two"}
HERE = Path(__file__).parent


def compose(*words, files=("compose.yaml", HERE / "upstream.yaml"), folder=ROOT, check=True, input=""):
    command = ["docker-compose", "--env-file", os.devnull, *(f"--file={file}" for file in files), *words]
    variables = {name: os.environ[name] for name in ("PATH", "DOCKER_HOST")} | PASSWORDS
    variables |= {"DOCKER_GID": "999"} if folder != ROOT else {}
    done = subprocess.run(command, cwd=folder, env=variables, input=input, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def remove_all_but_the_cache():
    compose("down", "--timeout=0", "--remove-orphans")
    volumes = subprocess.check_output(["docker", "volume", "ls", "--quiet"], text=True).split()
    for volume in {*volumes} - {"reachbox_cache"}:
        subprocess.run(["docker", "volume", "rm", volume], check=True, capture_output=True)


@contextmanager
def released():
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        yield folder


def _build(folder, *tags):
    options = (f"--tag={tag}" for tag in tags)
    subprocess.run(["docker", "build", "--quiet", "--force-rm", "--network=host", *options, folder], check=True)


if __name__ == "__main__":
    with released() as old:
        _build(old, "reachbox-released")
    _build(ROOT, "reachbox-server", "reachbox-worker")
    compose("run", "--rm", "--no-deps", "worker", "setup", files=("compose.yaml", HERE / "host-network.yaml"))
