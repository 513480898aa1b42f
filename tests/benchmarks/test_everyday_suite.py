"""The everyday scripts, and how their times become figures. No speed is asserted."""

import os

import pytest

from reachbox import BadRequest, Runner
from reachbox.benchmarks import contenders, everyday
from reachbox.benchmarks.suites import everyday as suite
from reachbox.benchmarks.workloads import Workload
from tests.conftest import require

SETS = {"tuned": [Workload(name, "", {}, "") for name in "ab"], "held_back": [Workload("c", "", {}, "")]}
DOCKER = {"a": [400], "b": [1000], "c": [800]}


def figures(**times):
    return {figure.name: figure for figure in suite.figures(SETS, {"docker run": DOCKER, **times})}


def test_a_set_is_summed_up_by_the_geometric_mean_and_the_worst_of_its_ratios():
    found = figures(native={"a": [39, 40, 900], "b": [1], "c": [10]})

    mean, worst = (found[f"everyday, tuned: native, {which}"] for which in ("geometric mean", "worst"))
    assert (mean.advantage, mean.target, mean.met) == (pytest.approx(100), "40x", True)
    assert (worst.advantage, worst.target, worst.met, worst.note) == (10, "15x", False, "a")
    assert found["everyday, held-back: native, worst"].advantage == 80
    assert found["everyday, all: native, geometric mean"].advantage == pytest.approx((10 * 1000 * 80) ** (1 / 3))
    assert found["everyday, b: native"].advantage == 1000


def test_a_contender_that_missed_a_script_has_no_mean_of_the_rest():
    found = figures(native=DOCKER, nested={"a": [1], "c": [1]})

    assert [name for name in found if "nested" in name] == [
        "everyday, held-back: nested, geometric mean",
        "everyday, held-back: nested, worst",
    ]


def test_an_answer_is_compared_as_text_even_if_it_looks_like_a_dict():
    script = Workload("a", "", {}, '{"a": true}')

    script.check('{"a": true}\n')
    with pytest.raises(AssertionError, match="a printed"):
        script.check('{"a":  true}\n')


def test_an_unknown_set_is_refused(monkeypatch):
    monkeypatch.setenv("REACHBOX_BENCH_EVERYDAY", "both")
    with pytest.raises(BadRequest, match="must be tuned or held_back, not 'both'"):
        suite.measure(quick=True)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count"), [("tuned", 24), ("held_back", 12)])
def test_every_script_prints_what_it_prints_under_docker_run(name, count):
    require("docker")
    scripts = everyday.workloads(name)

    assert len({script.answer for script in scripts} - {""}) == count
    with Runner(require("native")) as runner:
        for script in scripts:
            contenders.run_on(runner, script)


@pytest.mark.slow
def test_a_quick_run_of_the_tuned_set_says_nothing_of_the_held_back(monkeypatch):
    require("native")
    require("nested")
    monkeypatch.setenv("REACHBOX_BENCH_EVERYDAY", "tuned")
    found = {figure.name: figure.value for figure in suite.measure(quick=True)}

    for contender in ("native", "native, first time", "nested", "the work alone"):
        assert found[f"everyday, tuned: {contender}, geometric mean"] > 0
    assert found["everyday: native, memory at the end (PSS)"] > 0
    assert "everyday: nested, memory at the end (PSS)" in found or os.geteuid() != 0
    assert not any("held-back" in name for name in found)
