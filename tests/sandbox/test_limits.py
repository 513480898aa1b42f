"""Each limit is hit for real. `make test-vm` runs this file as an ordinary user on cgroup v2 as well."""

import time

from reachbox import Limits, Runner, Status
from reachbox.config.settings import Settings
from reachbox.sandbox.doctor import examine

MIB = 2**20


def test_doctor_proves_every_limit(backend):
    report = examine(backend, Settings())
    assert report.missing is None
    assert len(report.findings) == 11
    assert [finding for finding in report.findings if not finding.holds] == []


def test_too_much_memory_is_named_and_earlier_work_survives(runner):
    result = runner.run("print('before'); open('kept.txt', 'w').write('x'); held = b'x' * 2**30", timeout=120)
    assert (result.status, result.exit_code, result.limits_hit) == (Status.OUT_OF_MEMORY, 137, ("memory",))
    assert (result.stdout, result.files) == ("before\n", {"kept.txt": b"x"})


def test_a_child_that_runs_out_of_memory_is_named_too(runner):
    small = Limits(memory="64m")
    killed = runner.run("python -c 'b\"x\" * 2**28'; exit $?", lang="bash", limits=small)
    forgiven = runner.run("python -c 'b\"x\" * 2**28' || true", lang="bash", limits=small)
    assert (killed.status, killed.limits_hit) == ("out_of_memory", ("memory",))
    assert (forgiven.status, forgiven.limits_hit) == ("ok", ("memory",))


def test_memory_filled_through_a_tmpfs_is_still_out_of_memory(runner):
    code = "echo 0 > /proc/self/oom_score_adj; exec head -c 200M /dev/zero > big"
    assert runner.run(code, lang="bash", limits=Limits(memory="48m")).status == "out_of_memory"


def test_a_run_just_under_the_limit_fits(runner):
    result = runner.run("import numpy, pandas\nint(numpy.ones(47_500_000).sum())", timeout=120)
    assert result.value == "47500000"
    assert 380e6 < result.usage.peak_memory_bytes <= 512 * MIB


def test_a_preload_never_takes_a_small_limit_from_the_script(runner):
    for _ in range(3):
        assert runner.run("import numpy\nlen(b'x' * 2**24)", limits=Limits(memory="56m", timeout=120)).status == "ok"
        time.sleep(0.7 * (runner.backend == "docker"))  # time for the next container to have loaded


def test_killing_yourself_is_not_out_of_memory(runner):
    for code in ("raise SystemExit(137)", "import os; os.kill(os.getpid(), 9)"):
        result = runner.run(code)
        assert (result.status, result.exit_code, result.limits_hit) == ("error", 137, ())


def test_a_fork_bomb_stops_at_the_pids_limit(runner):
    code = """
import os, time
for _ in range(6):  # 64 processes at most, should the limit not hold
    try: os.fork()
    except OSError: pass
time.sleep(20)
"""
    result = runner.run(code, limits=Limits(pids=20, timeout=2))
    assert (result.status, result.limits_hit) == ("timeout", ("time", "pids"))
    assert result.usage.peak_pids in (None, 20, 21)


def test_orphans_do_not_use_up_the_pids(runner):
    result = runner.run("for i in $(seq 60); do (true &); sleep 0.01; done", lang="bash", limits=Limits(pids=24))
    assert (result.status, result.limits_hit) == ("ok", ())


def test_every_writable_folder_is_capped(runner):
    limits = Limits(tmp="2m", work="3m")
    for folder, size in {"/tmp": 2, "/dev/shm": 2, "$HOME": 2, "/work": 3}.items():
        result = runner.run(f"head -c 9M /dev/zero > {folder}/f; wc -c < {folder}/f", lang="bash", limits=limits)
        assert size * MIB - 8192 <= int(result.stdout) <= size * MIB
        assert result.limits_hit == ("disk",)


def test_a_timeout_keeps_output_and_files(runner):
    code = "import time\nprint('line'); print('unended', end='')\nopen('half', 'w').write('x')\ntime.sleep(99)"
    result = runner.run(code, timeout=1.5)
    assert (result.status, result.limits_hit, result.exit_code) == ("timeout", ("time",), 137)
    assert (result.stdout, result.files) == ("line\nunended", {"half": b"x"})


def test_a_timeout_beats_ignored_signals_and_stopped_processes(runner):
    blocks = "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\nwhile True: pass"
    assert runner.run(blocks, timeout=0.3).status == "timeout"
    assert runner.run("trap '' TERM INT; kill -STOP $$", lang="bash", timeout=0.3).status == "timeout"


def test_a_background_child_does_not_hold_the_run(runner):
    result = runner.run("setsid sleep 600 & echo done", lang="bash", timeout=200)
    assert (result.status, result.stdout) == ("ok", "done\n")


def test_usage_comes_from_the_cgroup_and_counts_children(runner):
    spin = "python -c 'import time\nx = b\"x\" * 50 * 2**20\nwhile time.process_time() < 0.3: pass'"
    started = time.monotonic()
    usage = runner.run(f"{spin}; true", lang="bash").usage
    assert 290 < usage.cpu_ms <= usage.wall_ms + 200
    assert usage.wall_ms < (time.monotonic() - started) * 1000
    assert usage.peak_memory_bytes > 50 * MIB


def test_thread_pools_follow_the_cpu_limit(runner):
    code = "import numpy, threadpoolctl\nnumpy.ones((300, 300)) @ numpy.ones((300, 300))\n"
    code += "{pool['num_threads'] for pool in threadpoolctl.threadpool_info()}"
    assert runner.run(code, timeout=120).value == "{1}"
    assert runner.run("import multiprocessing\nmultiprocessing.cpu_count()").value == "1"
    assert runner.run(code, limits=Limits(cpus=2, timeout=120)).value == "{2}"


def test_settings_give_the_default_limits(backend, tmp_path):
    (tmp_path / "reachbox.yaml").write_text("sandbox:\n  limits: {memory: 64m, timeout: 0.5}\n  pool: 0\n")
    with Runner(backend, config=tmp_path / "reachbox.yaml") as runner:
        assert runner.run("b'x' * 2**27", timeout=60).status == "out_of_memory"
        assert runner.run("while True: pass").status == "timeout"
