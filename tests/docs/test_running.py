"""The examples that need no server."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import require
from tests.docs.pages import blocks
from tests.support import ROOT


def examples(language, pages):
    for page in pages:
        for number, text in enumerate(blocks(page, language)):
            yield pytest.param(text, id=f"{page}-{number}")


@pytest.mark.parametrize("code", [*examples("python", ["README.md", "docs/running.md"])])
def test_a_python_example_runs(code, tmp_path):
    require("native")
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("session", [*examples("console", ["docs/running.md"])])
def test_a_command_prints_what_is_shown(session, tmp_path):
    require("native")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, input="", capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, shown), done.stderr


def test_the_demo_prints_its_table_and_draws_its_chart(cli, backend, tmp_path):
    (words,) = re.findall(r"^demo:.*\n\t\S+ (.*) --out out$", (ROOT / "Makefile").read_text(), re.MULTILINE)
    done = cli(*words.split(), "--out", tmp_path, "--backend", backend, cwd=ROOT)
    assert re.search(r"2026-01 +2,606 +2,600 +4,386 +1,526 +11,118", done.stdout), done.stderr
    assert (tmp_path / "revenue.png").read_bytes().startswith(b"\x89PNG")
