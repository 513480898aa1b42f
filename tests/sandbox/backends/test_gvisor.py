"""Runs under a real gVisor, on an engine that has it as `runsc`. Each limit is hit, or taken away to see a refusal."""

import ast
import errno
import json
from pathlib import Path

import pytest

from reachbox import BadRequest, Limits, Runner, Unavailable
from reachbox.config.settings import Settings
from reachbox.sandbox.backends.base import Spec
from reachbox.sandbox.backends.docker import client, gvisor, leftovers
from reachbox.sandbox.doctor import examine
from tests.conftest import require
from tests.docs.pages import block
from tests.sandbox.execution.test_lifecycle import runner_in_mid_run
from tests.sandbox.processes import eventually
from tests.support.calls import *  # noqa: F403
from tests.support.calls import read_tool
from tests.tools.conftest import configured  # noqa: F401

pytestmark = pytest.mark.slow
MIB = 2**20


@pytest.fixture(scope="module", autouse=True)
def _runsc():
    require("docker")
    with client.connect() as api:
        if "runsc" not in api.info()["Runtimes"]:
            pytest.skip("the engine has no runtime runsc; .ci/docker-engine starts one that has")


@pytest.fixture(scope="module")
def runner():
    with Runner(runtime="runsc", pool=0) as runner:
        yield runner


@pytest.fixture(scope="module")
def session(runner):
    with runner.session(limits=Limits(pids=24, tmp="2m", timeout=120)) as session:
        yield session


def value(session, code):
    result = session.run(code)
    assert result.status == "ok", result.stderr
    return ast.literal_eval(result.value)


def test_doctor_proves_every_limit_when_all_is_set_up_as_in_the_guide(engine, tmp_path):
    page = "docs/guides/running/gvisor.md"
    told = json.loads(block(page, "json"))["runtimes"]["runsc"]
    assert engine.info()["Runtimes"]["runsc"]["runtimeArgs"] == told["runtimeArgs"]
    (path := tmp_path / "reachbox.yaml").write_text(block(page, "yaml"))
    settings = Settings.load(path)
    assert settings.sandbox.runtime == "runsc"
    report = examine("docker", settings)
    assert (report.missing, len(report.findings)) == (None, 11)
    assert [finding for finding in report.findings if not finding.holds] == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"Memory": 0, "MemorySwap": 0}, "the memory limit"),
        ({"CpuQuota": 200_000}, "the CPU limit"),
        ({"PidsLimit": -1}, "the pids limit"),
        ({"Tmpfs": {"/work": "", "/tmp": "", "/dev/shm": "", "/home/sandbox": ""}}, "the size of /work"),
        ({"ReadonlyRootfs": False}, "the read-only root"),
        ({"SecurityOpt": ["seccomp=unconfined"]}, "--oci-seccomp"),
        ({"Runtime": "runc"}, "is another program"),
    ],
    ids=str,
)
def test_a_container_that_lacks_a_limit_takes_no_code(runner, on_create, change, said):
    on_create(lambda config: config["HostConfig"].update(change))
    with pytest.raises(Unavailable, match=said):
        runner.run("print('ran')")


def test_an_engine_whose_containers_this_process_cannot_see_is_refused():
    """Such an engine names a pid that is another process here, or none."""
    for pid in 1, 2**22 + 1:
        with pytest.raises(Unavailable, match="on the engine's own machine"):
            gvisor.prove_limits("f" * 64, pid, Spec.of(Limits()))


def test_running_out_of_memory_ends_the_session_and_says_so(runner):
    with runner.session(limits=Limits(memory="128m", timeout=120)) as session:
        result = session.run("import time\nprint('before'); time.sleep(0.2)\nb'x' * 2**29")
    assert (result.status, result.limits_hit, result.stdout) == ("out_of_memory", ("memory",), "before\n")
    assert (result.state_kept, result.files_complete, result.usage.peak_memory_bytes) == (False, False, None)


def test_killing_yourself_is_not_out_of_memory_and_a_timeout_keeps_files(runner):
    killed = runner.run("import os; os.kill(os.getpid(), 9)")
    assert (killed.status, killed.exit_code, killed.limits_hit) == ("error", 137, ())
    late = runner.run("echo x > half; sleep 99", lang="bash", timeout=3)
    assert (late.status, late.limits_hit, late.files) == ("timeout", ("time",), {"half": b"x\n"})


def test_threads_count_against_the_pids_limit_which_a_script_cannot_raise(session):
    code = """
import contextlib, resource, threading, time
with contextlib.suppress(ValueError):
    resource.setrlimit(resource.RLIMIT_NPROC, (100, 100))
stop, threads = threading.Event(), []
with contextlib.suppress(RuntimeError):
    while len(threads) < 50:
        (thread := threading.Thread(target=stop.wait)).start()
        threads.append(thread)
print(len(threads)); time.sleep(0.3); stop.set()
for thread in threads: thread.join()
time.sleep(0.3)
"""
    result = session.run(code)
    assert (result.stdout, result.limits_hit) == ("22\n", ("pids",))
    assert session.run("1").limits_hit == ()


def test_busy_processes_up_to_the_limit_do_not_crash_gvisor(runner):
    code = """
import contextlib, os, time
wait, go = os.pipe()
children = 0
with contextlib.suppress(BlockingIOError):
    while children < 64:
        if not os.fork():
            os.read(wait, 1)
            for _ in range(500): os.getppid()
            os._exit(0)
        children += 1
time.sleep(0.2)
os.write(go, bytes(children))
children, {os.wait()[1] for _ in range(children)}
"""
    result = runner.run(code, limits=Limits(pids=32, timeout=120))
    assert (result.value, result.limits_hit) == ("(30, {0})", ("pids",))


def test_usage_is_the_cgroups_for_each_cell_and_leaves_out_what_that_cannot_tell(session, runner):
    busy = session.run("held = b'x' * 100 * 2**20; sum(range(20_000_000)); del held").usage
    idle = session.run("import time; time.sleep(0.5)").usage
    assert idle.cpu_ms < 150 < busy.cpu_ms
    assert (100 * MIB < busy.peak_memory_bytes <= 512 * MIB, busy.peak_pids) == (True, None)
    with pytest.raises(BadRequest, match=r"without sandbox\.runtime"):
        runner.run("pass", sample_every=0.1)


def test_every_folder_is_capped_and_a_folder_with_room_is_not_called_full(session):
    for folder in "/dev/shm", "$HOME":
        result = session.run(f"head -c 9M /dev/zero > {folder}/f; wc -c < {folder}/f", lang="bash")
        assert (2 * MIB - 8192 <= int(result.stdout) <= 2 * MIB, result.limits_hit) == (True, ("disk",))
        assert session.run(f"rm {folder}/f", lang="bash").limits_hit == ()


def test_ls_and_stat_work(session):
    result = session.run("mkdir -m 750 d; touch d/a; ls d; stat -c %a d; ls absent; rm -r d", lang="bash")
    assert (result.stdout, result.stderr) == ("a\n750\n", "ls: cannot access 'absent': No such file or directory\n")
    assert value(session, "import subprocess\nsubprocess.getoutput('ls -d /tmp')") == "/tmp"


def test_neither_script_nor_supervisor_keeps_anything_of_root(session):
    for process in "self", "1":
        status = value(session, f"dict(map(str.strip, line.split(':', 1)) for line in open('/proc/{process}/status'))")
        assert {int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd")} == {0}
        assert {*" ".join(status[name] for name in ("Uid", "Gid", "Groups")).split()} == {"65531"}


def test_the_supervisors_channel_memory_and_life_are_beyond_a_script(session):
    code = """
import os, signal
def denied(action, *arguments):
    try:
        action(*arguments)
    except PermissionError:
        return True
pipes = [path for n in range(32) if os.path.exists(path := f"/proc/1/fd/{n}") and "host" in os.readlink(path)]
tries = [(os.open, path, mode) for path in (*pipes, "/proc/1/mem") for mode in (os.O_RDONLY, os.O_WRONLY)]
tries += [(os.chmod, path, 0o666) for path in pipes] + [(os.kill, 1, signal.SIGKILL)]
len(pipes), {denied(*each) for each in tries}
"""
    assert value(session, code) == (3, {True})


def test_the_list_of_system_calls_holds_with_its_two_errors(session):
    code = """
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
calls = (libc.unshare, 0), (libc.socket, 17, 2, 0), (libc.socket, 16, 3, 15), (libc.mincore, 0, 0, 0)
[(call(*arguments), ctypes.get_errno()) for call, *arguments in calls]
"""
    assert value(session, code) == [(-1, errno.EPERM)] * 3 + [(-1, errno.ENOSYS)]


def test_data_and_an_added_package_are_read_only(tmp_path, wheel):
    (data := tmp_path / "data").mkdir(0o755)
    (data / "a.csv").write_text("x\n1\n2\n")
    code = """
import duckdb, greeting, os
total = duckdb.sql("SELECT sum(x) FROM '/data/a.csv'").fetchone()[0]
total, greeting.TEXT, os.access("/data/a.csv", os.W_OK), os.access(greeting.__file__, os.W_OK)
"""
    (data / "a.csv").chmod(0o666)
    with Runner(runtime="runsc", data=data, pool=0) as runner:
        assert runner.run(code, packages=[str(wheel)], timeout=120).value == "(3, 'hello', False, False)"


async def test_a_call_has_its_workspace_the_proxy_and_the_callers_tools(configured, project, upstream):  # noqa: F811
    project.declare(upstream.url, read_tool())
    rule = {"host": "127.0.0.1", "schemes": ["http"], "ports": [int(upstream.url.rpartition(":")[2])]}
    rule |= {"paths": ["/open"], "addresses": ["127.0.0.1/32"]}
    (project.folder / "allowlist.yaml").write_text(str({"version": 1, "rules": [rule]}))
    upstream.answer({"n": 7}, times=2)
    agent = await configured("use", backend="docker", sandbox={"runtime": "runsc"}, allowlist="allowlist.yaml")
    await agent.put({"in.txt": b"given"})
    code = f"""
import http.client, os, reach
def status(path):
    proxy = http.client.HTTPConnection(os.environ["HTTP_PROXY"].removeprefix("http://"))
    proxy.request("GET", "{upstream.url}" + path)
    return proxy.getresponse().status
os.rename("in.txt", "out.txt")
status("/open"), status("/closed"), reach.tools.get_thing()
"""
    assert (await agent.python(code))["value"] == "(200, 403, {'n': 7})"
    assert await agent.files() == {"out.txt": b"given"}


def test_containers_die_with_a_killed_runner(engine, monkeypatch):
    monkeypatch.setenv("REACHBOX_RUNTIME", "runsc")
    with runner_in_mid_run("docker") as doomed:
        listed = engine.containers(filters={"label": leftovers.LABEL})
        ids = [one["Id"] for one in listed if f" {doomed.pid} " in one["Labels"][leftovers.LABEL]]
        processes = [Path(f"/proc/{engine.inspect_container(one)['State']['Pid']}/cmdline") for one in ids]
        assert {path.read_bytes().split(b"\0")[0] for path in processes} == {b"runsc-sandbox"}
    eventually(lambda: not engine.containers(all=True, filters={"id": ids}))
    assert not any(path.exists() for path in processes)
