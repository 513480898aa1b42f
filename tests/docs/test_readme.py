"""The README's examples, and the shop's."""

import json
import re
import shlex

from click.testing import CliRunner

from reachbox.cli import reachbox
from tests.conftest import require
from tests.docs.pages import block
from tests.docs.reader import Reader
from tests.support import ROOT


def test_the_python_example_runs(tmp_path):
    require("native")
    with Reader(tmp_path) as reader:
        reader.follow("README.md")


def test_the_demo_prints_its_table_and_draws_its_chart(cli, backend, tmp_path):
    (words,) = re.findall(r"^demo:.*\n\t\S+ (.*) --out out$", (ROOT / "Makefile").read_text(), re.MULTILINE)
    done = cli(*words.split(), "--out", tmp_path, "--backend", backend, cwd=ROOT)
    assert re.search(r"2026-01 +2,606 +2,600 +4,386 +1,526 +11,118", done.stdout), done.stderr
    assert (tmp_path / "revenue.png").read_bytes().startswith(b"\x89PNG")


def run(line, code=None):
    """The command's output, in this process: a new one for each would take most of a second."""
    result = CliRunner().invoke(reachbox, shlex.split(line), standalone_mode=False, catch_exceptions=False)
    assert (result.return_value or None) == code, result.output
    return result.stdout


def test_the_shops_readme(project, shop):
    project.add_shop(shop)
    read, refund, listing, evals = re.findall(r"^reachbox (.*)", block("examples/shop/README.md", "sh"), re.MULTILINE)
    assert evals == "eval evals"  # which tests/evals runs
    assert json.loads(run(read))["status"] == "succeeded"
    assert json.loads(run(refund, 3))["data"]["approval_id"] in run(listing)
