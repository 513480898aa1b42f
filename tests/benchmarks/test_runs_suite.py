"""The comparison of backends, and how its samples become figures. No speed is asserted."""

import pytest

from reachbox.benchmarks import workloads
from reachbox.benchmarks.suites import runs
from tests.conftest import require

PACKAGE = "native with one added package"


def test_nested_and_an_added_package_are_judged_by_their_share_of_the_native_rate():
    rates = {"docker run": [3], "native": [90, 100, 110], "nested": [79], PACKAGE: [70]}
    found = {figure.name: figure for figure in runs.figures("groupby", {name: [1] for name in rates}, rates)}

    shares = (found[f"{name}, as a share of native's rate"] for name in ("nested", PACKAGE))
    assert [(share.advantage, share.target, share.met) for share in shares] == [
        (0.79, "80%", False),
        (0.7, "70%", True),
    ]
    assert (found["native, four callers"].target, found["native, four callers"].met) == ("23x", True)


@pytest.mark.slow
def test_a_quick_run_measures_the_contenders_that_are_asked_for(monkeypatch, caplog):
    require("native")
    require("nested")
    groupby = workloads.standard()["groupby"]
    monkeypatch.setattr(workloads, "standard", lambda: {"groupby": groupby})
    monkeypatch.setenv("REACHBOX_BENCH_CONTENDERS", f"{PACKAGE}, nested, runsc")
    found = {figure.name: figure.value for figure in runs.measure(quick=True)}

    assert all(found[f"groupby: {name}, as a share of native's rate"] > 0 for name in (PACKAGE, "nested"))
    assert ("groupby: runsc, four callers" in found) != ("left out runsc on groupby: " in caplog.text)
    assert not any("docker" in name for name in found)
