import re
import shlex

import pytest

from reachbox import Runner
from tests.conftest import require
from tests.docs.pages import text
from tests.support import ROOT

MIB = 2**20


@pytest.fixture
def bench(cli, tmp_path):
    """With no engine in reach, so that the limits are proven on native alone."""
    require("native")
    return lambda *words, **options: cli("bench", *words, env={"DOCKER_HOST": f"unix://{tmp_path}/none"}, **options)


@pytest.mark.slow
def test_the_manuals_example_prints_limits_that_hold_on_both_backends(bench, backend, tmp_path):
    (example,) = re.findall(r"^reachbox bench (.*) sizing.html$", text("docs/guides/running/sizing.md"), re.MULTILINE)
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
