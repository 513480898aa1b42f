"""Reachbox works when installed away from its checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from uv import find_uv_bin

import reachbox
from tests.conftest import require
from tests.support import ROOT


def call(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (("init",), ("add", "."), (*identity, "commit", "--no-gpg-sign", "--message", "all")):
        call("git", *words, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_scripts(repository, tmp_path, source):
    """Offline: the dependencies and the build backend are borrowed from this environment."""
    require("native")
    uv, environment = (find_uv_bin(), "--offline", "--no-cache"), tmp_path / "environment"
    call(*uv, "venv", "--python", sys.executable, environment)
    (site,) = environment.glob("lib/python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))  # a plain path: its editable hooks stay off
    (environment / "bin" / "uv").symlink_to(find_uv_bin())
    if source == "wheel":
        call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=repository)
        (what,) = tmp_path.glob("*.whl")
    else:
        what = f"git+{repository.as_uri()}"
    call(
        find_uv_bin(),
        "--no-cache",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--python",
        environment,
        what,
    )

    command, python = environment / "bin" / "reachbox", environment / "bin" / "python"
    assert call(python, "-c", "import reachbox; print(reachbox.__file__)", cwd=tmp_path).startswith(str(site))
    assert call(command, "run", "-c", "import pandas; print(pandas.Series([1, 2]).sum())", cwd=tmp_path) == "3\n"
    shipped = {
        path.relative_to(site / "reachbox/_shipped").as_posix() for path in site.glob("reachbox/_shipped/**/*.*")
    }
    assert shipped >= {"Dockerfile.sandbox", "allowlist.yaml", "images/requirements.lock", "proxy/requirements.lock"}
    assert os.access(command, os.X_OK)


def test_the_public_names_are_these():
    assert {name for name in reachbox.__all__ if getattr(reachbox, name)} >= {
        *("Runner", "AsyncRunner", "Limits", "Result", "Status", "Output", "Display", "Usage", "Reach", "Caller"),
        *("ReachboxError", "BadRequest", "ConfigError", "Unavailable", "Busy", "ContainerLost", "SessionEnded"),
    }
