"""Evaluating tools, importing a spec and sizing a script."""

import json
import re
import shlex

import pytest

from reachbox import Runner
from reachbox.config.settings import Settings
from reachbox.evals import running
from reachbox.evals.cases import load
from tests.conftest import require
from tests.docs.pages import block, text
from tests.support import ROOT

MIB = 2**20
LIBRARY = ROOT / "tests/openapi/library.yaml"


async def test_the_manuals_case_passes(project, shop):
    project.add_shop(shop)
    (path := project.folder / "manual.yaml").write_text(
        block("docs/evals.md", "yaml").replace("http://127.0.0.1:8700", shop.url)
    )
    assert [score.passed async for score in running.run(Settings.load(), load([path]), None)] == [True]


def test_the_command_writes_tools_that_load(cli, project):
    done = cli("tools", "import-openapi", LIBRARY)
    page = text("docs/openapi.md")
    shown = re.search(r"\$ reachbox tools import-openapi library.yaml\n(.*?)```", page, re.DOTALL)[1]
    assert (done.returncode, done.stdout.replace(f"{project.folder}/", "")) == (0, shown), done.stderr
    secrets = {"LIBRARY_MEMBER": "a", "LIBRARY_STAFF": "b"}
    listed = cli("tools", "list", "--json", "--domain", "library.books", "--scope", "library:read", env=secrets)
    assert [(tool["name"], tool["description"]) for tool in json.loads(listed.stdout)] == [
        ("list_books", "List books. Newest first. See the guide.")
    ]


@pytest.fixture
def bench(cli, tmp_path):
    """With no engine in reach, so that the limits are proven on native alone."""
    require("native")
    return lambda *words, **options: cli("bench", *words, env={"DOCKER_HOST": f"unix://{tmp_path}/none"}, **options)


@pytest.mark.slow
def test_the_manuals_example_prints_limits_that_hold_on_both_backends(bench, backend, tmp_path):
    (example,) = re.findall(r"^reachbox bench (.*) sizing.html$", text("docs/sizing.md"), re.MULTILINE)
    if "output" not in _example:
        _example["output"] = bench(*shlex.split(example), tmp_path / "a.html", "--runs", "2", cwd=ROOT).stdout
        _example["page"] = (tmp_path / "a.html").read_text()
    assert "preloaded" in _example["output"] and "such runs at once" in " ".join(_example["output"].split())
    assert _example["page"].count("<polyline") == 4 and not re.search("src=|href=|url\\(", _example["page"])
    (tmp_path / "reachbox.yaml").write_text(_example["output"][_example["output"].index("sandbox:") :])
    files = {"sales.csv": (ROOT / "examples/sales_report/sales.csv").read_bytes()}
    with Runner(backend, config=tmp_path / "reachbox.yaml", pool=1) as runner:
        assert runner.limits.memory < 400 * MIB
        runner.warm("plot")
        result = runner.run((ROOT / "examples/sales_report/report.py").read_text(), files=files, timeout=60)
    assert (result.status, result.limits_hit) == ("ok", ())


_example = {}
