"""`reachbox bench SCRIPT` on scripts of known appetite."""

import json
from types import SimpleNamespace

import pytest

from reachbox import Limits, Runner
from reachbox.sandbox.sizing import report, search
from reachbox.sandbox.sizing.trials import SizedScript, trial
from reachbox_guest.layout import BARE
from tests.conftest import require

MIB = 2**20
GREEDY = """
import subprocess, time
held = b"x" * 300 * 2**20
children = [subprocess.Popen(["sleep", "60"]) for _ in range(40)]
open("/tmp/scratch", "wb").write(bytes(10 * 2**20))
time.sleep(0.05)
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def bench(cli, tmp_path):
    """With no engine in reach, so that the limits are proven on native alone."""
    require("native")
    return lambda *words, **options: cli("bench", *words, env={"DOCKER_HOST": f"unix://{tmp_path}/none"}, **options)


def test_memory_processes_and_files_are_measured_within_a_tenth(cli, backend):
    done = cli("bench", "-c", GREEDY, "--runs", "1", "--backend", backend, "--json")
    found = json.loads(done.stdout)
    measured, limits = found["measured"], found["recommended"]
    assert measured["memory_bytes"] == pytest.approx(310 * MIB, rel=0.1)
    assert measured["pids"] == pytest.approx(40, rel=0.1)
    assert measured["tmp_bytes"] == 10 * MIB
    assert limits["memory"] == pytest.approx(1.3 * measured["memory_bytes"], rel=0.05)
    assert limits["tmp"] == 13 * MIB
    assert found["capacity"]["by_memory"] == found["capacity"]["memory_bytes"] // limits["memory"]
    assert backend in {proof["backend"] for proof in found["proofs"]}


def test_a_two_second_spin_is_measured_within_a_tenth_and_throttling_shows():
    spin = "import time\nwhile time.process_time() < {}: pass"
    with Runner(require("native")) as runner:
        assert trial(runner, SizedScript(spin.format(2).encode(), {}), Limits(), runs=1).cpu_ms == pytest.approx(
            2000, rel=0.1
        )
        assert trial(runner, SizedScript(spin.format(0.05).encode(), {}), Limits(cpus=0.05), runs=1).throttled_ms > 100


@pytest.mark.parametrize(
    ("peak", "cpus", "on_two_cores"),
    [(0, 0.2, 2000), (0.5, 0.7, 4), (0.9, 1, 2), (1.01, 1, 2), (1.08, 1, 2), (1.3, 1.7, 1), (2.03, 2, 1), (3.5, 4, 1)],
)
def test_no_script_is_given_more_cpus_than_it_keeps_busy(peak, cpus, on_two_cores):
    used = {"memory_bytes": MIB, "pids": 2, "tmp_bytes": 0, "work_bytes": 0}
    measured = SimpleNamespace(cpus=peak, longest_ms=2000, **used)
    assert search._recommend(measured, measured, 0, Limits(cpus=4), BARE).cpus == cpus
    assert search.runs_at_full_speed(2, peak) == on_two_cores


@pytest.mark.parametrize(("was_busy", "said"), [(False, "2 cores run 6 at full speed"), (True, "too low")])
def test_a_busy_host_is_not_said_to_run_more_scripts(was_busy, said):
    capacity = search.Capacity(2, MIB, None, by_memory=1, by_cpu=6, was_busy=was_busy)
    verdict = report.verdict(search.Sizing(SimpleNamespace(backend="native"), capacity=capacity))
    assert (said in verdict, "full speed" in verdict) == (True, not was_busy)


def test_reading_a_large_file_is_not_mistaken_for_needing_its_size(bench, tmp_path):
    (data := tmp_path / "data").mkdir()
    with (data / "huge").open("wb") as file:
        file.truncate(300 * MIB)
    code = "import os\nf = os.open('/data/huge', 0)\nos.posix_fadvise(f, 0, 0, os.POSIX_FADV_DONTNEED)\n"
    done = bench("-c", code + "while os.read(f, 2**20): pass", "--data", data, "--runs", "1", "--json")
    assert json.loads(done.stdout)["recommended"]["memory"] < 100 * MIB


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["-c", "b'x' * 2**27", "--memory", "64m"], "out_of_memory"), (["-c", "raise KeyError('<b>[red]')"], "<b>[red]")],
)
def test_nothing_is_recommended_from_a_run_that_was_killed_or_failed(bench, tmp_path, words, cause):
    done = bench(*words, "--runs", "1", "--html", tmp_path / "a.html")
    assert (done.returncode, "sandbox:" in done.stdout, cause in done.stdout) == (1, False, True)
    assert "<b>" not in (tmp_path / "a.html").read_text()


def test_a_sweep_shows_where_a_script_stops_fitting(bench):
    done = bench("-c", "x = b'x' * 60 * 2**20", "--runs", "1", "--sweep", "memory=48m,128m", "--json")
    assert [trial["statuses"] for trial in json.loads(done.stdout)["sweep"]] == [{"out_of_memory": 2}, {"ok": 2}]
    done = bench("-c", "pass", "--runs", "1", "--sweep", "concurrency", "--json")
    assert [trial["callers"] for trial in json.loads(done.stdout)["sweep"]][:2] == [1, 2]


@pytest.mark.parametrize("sweep", ["disk", "memory=lots", "cpus=a", "concurrency=0"])
def test_a_bad_sweep_is_one_line(bench, sweep):
    done = bench("-c", "pass", "--sweep", sweep)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
