"""Nothing is left behind, whatever happens, and what breaks heals."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from uvicorn.loops.auto import auto_loop_factory

from reachbox import AsyncRunner, ContainerLost, Runner
from reachbox.sandbox.backends.native import cgroups
from reachbox_guest import layout
from tests.conftest import require
from tests.sandbox.processes import eventually, is_gone, living, newest_keeper, outer_container_of, soaked

IN_MID_RUN = """
import os, sys, time, reachbox
runner = reachbox.Runner(sys.argv[1])
runner.run("import json")
events = runner.stream("import subprocess, time\\nsubprocess.Popen(['sleep', '250'])\\nprint(1)\\ntime.sleep(250)", timeout=250)
next(events)
print(flush=True)
time.sleep(250)
"""


@contextlib.contextmanager
def runner_in_mid_run(backend):
    with subprocess.Popen([sys.executable, "-c", IN_MID_RUN, backend], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline()
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def cgroups_of(keeper):
    return [
        name for _, names, _ in os.walk(cgroups.ROOT) for name in names if name.startswith(f"reachbox-{keeper.pid}-")
    ]


@pytest.mark.slow
def test_mixed_runs_leave_nothing_and_see_nothing_of_each_other(backend):
    assert soaked("faults", backend, 24 if backend == "docker" else 200) == []


def test_a_runner_works_and_closes_on_the_event_loop_of_a_server(backend):
    async def use():
        async with AsyncRunner(backend) as runner, runner.session() as session:
            await session.run("x = 6")
            async with await session.fork() as fork:
                return (await fork.run("x * 7")).value

    with asyncio.Runner(loop_factory=auto_loop_factory()) as loop:
        assert loop.run(use()) == "42"


def test_native_containers_die_with_a_killed_runner(native):
    with runner_in_mid_run(native) as runner:
        family = runner.children(recursive=True)
        assert "sleep" in living(psutil.Process.name, family)
        assert cgroups_of(family[0])
    eventually(lambda: all(map(is_gone, family)))
    assert cgroups_of(family[0]) == []


def test_a_new_runner_sweeps_a_dead_keepers_cgroups_but_not_a_live_ones(native):
    with runner_in_mid_run(native) as alive, runner_in_mid_run(native) as doomed:
        keeper, *containers = doomed.children(recursive=True)
        doomed.suspend()
        keeper.kill()
        eventually(lambda: all(map(is_gone, containers)))
        with Runner(native, pool=0) as sweeper:
            sweeper.run("pass")
        eventually(lambda: not cgroups_of(keeper))
        assert cgroups_of(alive.children()[0])
        assert "sleep" in living(psutil.Process.name, alive.children(recursive=True))


def test_nested_containers_and_their_outer_one_die_with_a_killed_runner(engine):
    with runner_in_mid_run(require("nested")) as runner:
        outer = outer_container_of(runner, engine)
        keeper = psutil.Process(outer["State"]["Pid"])
        family = [keeper, *keeper.children(recursive=True)]
        assert "sleep" in living(psutil.Process.name, family)

        def its_cgroups():
            return [folder for folder, _, _ in os.walk(cgroups.ROOT) if outer["Id"] in folder]

        assert any("/reachbox-1-" in folder for folder in its_cgroups())
    eventually(lambda: all(map(is_gone, family)) and not its_cgroups())
    eventually(lambda: not engine.containers(all=True, filters={"id": outer["Id"]}))
    eventually(lambda: outer["Mounts"][0]["Name"] not in [one["Name"] for one in engine.volumes()["Volumes"] or ()])


def test_docker_containers_die_with_a_killed_runner_and_the_unstarted_are_swept(engine):
    from reachbox.sandbox.backends.docker import leftovers

    def of(pid):
        listed = engine.containers(all=True, filters={"label": leftovers.LABEL})
        return [container for container in listed if f" {pid} " in container["Labels"][leftovers.LABEL]]

    with runner_in_mid_run("docker") as alive:
        with runner_in_mid_run("docker") as doomed:
            sample = of(doomed.pid)[0]
        eventually(lambda: all(container["State"] == "created" for container in of(doomed.pid)))
        engine.create_container(sample["Image"], "true", labels=sample["Labels"])
        with Runner("docker", pool=0) as sweeper:
            sweeper.run("pass")
        eventually(lambda: not of(doomed.pid))
        assert "running" in [container["State"] for container in of(alive.pid)]
    with Runner("docker", pool=0) as sweeper:
        sweeper.run("pass")


@pytest.mark.parametrize("victim", ["template", "keeper"])
def test_a_dead_template_or_keeper_heals(native, victim):
    def kill():
        process = newest_keeper() if victim == "keeper" else newest_keeper().children()[0]
        doomed = [process, *process.children(recursive=True)]
        process.kill()
        return doomed

    with Runner(native) as runner:
        for _ in range(3):
            events = runner.stream("print(1)\nwhile True: pass")
            next(events)
            kill()
            with pytest.raises(ContainerLost):
                next(events)
            assert runner.run("1").value == "1"
            doomed = kill()
            assert runner.run("2").value == "2"
            # On a busy host, a killed process's containers outlast a run or two. The next stream must not be in one.
            eventually(lambda doomed=doomed: all(map(is_gone, doomed)))


def test_a_template_is_confined_and_knows_nothing_of_the_host(native, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    with Runner(native) as runner:
        runner.run("import pandas", timeout=200)
        (template,) = newest_keeper().children()
        proc = Path(f"/proc/{template.pid}")
        status = dict(map(str.strip, line.split(":", 1)) for line in (proc / "status").read_text().splitlines())
        assert template.environ() == layout.variables(1)
        assert (status["Threads"], int(status["CapEff"], 16), status["NoNewPrivs"]) == ("1", 0, "1")
        assert os.statvfs(proc / "root").f_flag & os.ST_RDONLY
        assert not (proc / "root" / __file__.lstrip("/")).exists()
        eventually(lambda: sorted(os.listdir(proc / "fd")) == ["0", "1", "2", "3"])  # once it is not cloning
        users = living(psutil.Process.uids, (template, *template.children(recursive=True)))
        assert len(users) > 1 and not any(0 in each for each in users)
        for kind in ("net", "mnt", "pid", "ipc", "uts"):
            assert os.readlink(proc / "ns" / kind) != os.readlink(f"/proc/self/ns/{kind}")


def test_runs_under_way_together_share_no_namespace(native):
    code = "import os\n[os.readlink(f'/proc/self/ns/{kind}') for kind in 'user mnt pid net ipc uts cgroup'.split()]"
    with Runner(native) as runner, runner.session() as one, runner.session() as other:
        assert not set(eval(one.run(code).value)) & set(eval(other.run(code).value))


def test_a_worn_template_is_replaced_and_its_last_run_finishes(native, monkeypatch):
    from reachbox.sandbox.backends.native import client

    monkeypatch.setattr(client, "TEMPLATE_CLONES", 5)
    with Runner(native) as runner, runner.session() as session:
        first = session.run("x = hash('a')\nx").value
        eventually(lambda: runner.run("hash('a')").value != first)
        assert session.run("x").value == first
        for _ in range(40):
            runner.run("pass")
        assert len(newest_keeper().children()) <= 4


def test_a_runner_that_is_never_closed_still_exits_and_cleans_up(backend):
    code = f"import reachbox\nrunner = reachbox.Runner({backend!r})\nprint(runner.run('1').value)"
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")
