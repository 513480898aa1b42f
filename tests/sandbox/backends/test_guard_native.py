"""Guards that only the native backend has, seen from the host. Only processes that a test started are signalled."""

import asyncio
import contextlib
import json
import os
import platform
import resource
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from reachbox import AsyncRunner, Limits, Runner, Unavailable
from reachbox.sandbox.backends import seccomp
from reachbox.sandbox.backends.channel import Broken
from reachbox.sandbox.backends.links import SocketLink
from reachbox.sandbox.backends.native import cgroups, client, keeper, launch
from reachbox.sandbox.backends.native.libseccomp import Libseccomp
from reachbox.sandbox.execution import pool
from reachbox_guest import syscalls, wire
from tests.conftest import require
from tests.sandbox.backends.test_guard_container import mount_options
from tests.sandbox.processes import eventually, forked_templates, in_keeper, is_gone, newest_keeper
from tests.sandbox.test_container import value

SPEC = {"memory": 2**26, "cpus": 0.5, "pids": 9}


@pytest.fixture(scope="module")
def _lone():
    with Runner(require("native"), pool=0) as runner:
        yield runner


@pytest.fixture
def lone(_lone):
    """A runner that has one template, and no container but the test's."""
    _lone.run("pass")
    eventually(lambda: len(newest_keeper().children(recursive=True)) == 1)
    return _lone


@pytest.fixture
def root(native):
    if os.getuid():
        pytest.skip("it needs root")


def descriptors(process):
    folder = Path(f"/proc/{process.pid}/fd")
    return {int(path.name): os.readlink(path) for path in folder.iterdir()}


def test_no_mount_honours_setuid_bits_and_only_the_devices_are_devices(lone):
    options = mount_options(lone)
    ours = {path: options[path] for path in options if not path.startswith(("/dev/", "/proc/"))}
    assert {"/", "/opt/sandbox"} <= set(ours)
    assert [path for path in ours if not {"nosuid", "nodev"} <= set(ours[path])] == []


def test_a_run_cannot_use_up_the_hosts_terminals(lone):
    code = """
import contextlib, os
held = []
with contextlib.suppress(OSError):
    while len(held) < 20:
        held.append(os.open("/dev/ptmx", os.O_RDWR | os.O_NOCTTY))
len(held)
"""
    assert value(lone, code) == 16


def test_a_call_through_another_architectures_interface_is_fatal(lone):
    if platform.machine() == "x86_64":
        assert lone.run("import ctypes\nctypes.CDLL(None).syscall(0x40000000 | 39)").exit_code == 128 + 31


def test_a_filter_that_does_not_compile_whole_is_refused(native, monkeypatch):
    monkeypatch.setattr(seccomp, "CONDITIONAL", (("socket", ((9, 1, 1),)),))
    with pytest.raises(Unavailable, match="could not compile socket"):
        Libseccomp().compile()


def test_a_step_of_confinement_that_fails_raises(tmp_path):
    with pytest.raises(OSError, match="mount"):
        syscalls.mount("tmpfs", str(tmp_path / "absent"), "tmpfs", 0)


def test_a_template_has_nothing_of_roots_and_the_hosts_tree_is_gone_from_its_namespace():
    """Without these steps the kernel makes no container, so other tests would only skip. This one needs none."""
    if os.getuid():
        pytest.skip("it needs root")
    code = """
import ctypes, os, socket
from reachbox.sandbox.backends.native import launch
from reachbox.sandbox.backends.native.libseccomp import Libseccomp
from reachbox_guest import syscalls
syscalls.numbers.update({name: Libseccomp().number(name) for name in syscalls.UNWRAPPED})
os.setgroups([0, 4242])
ours, theirs = socket.socketpair()
def confined():
    launch._confine({"mounts": {}, "links": {}, "covered": []}, {"layer": None, "sources": {}}, {})
    theirs.send(repr((os.getresuid(), os.getresgid(), os.getgroups())).encode())
    theirs.recv(1)
before = os.listdir("/")
pid = launch._in_new_namespaces(confined, theirs)
print(ours.recv(999).decode(), os.listdir("/") == before)
ctypes.CDLL(None).setns(os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY), 0)  # which leads to the namespace's true root
print(os.path.exists("/usr"), os.path.exists("/work"))
"""
    printed = subprocess.check_output(["unshare", "--mount", sys.executable, "-c", code], text=True)
    assert printed == f"{((65531,) * 3, (65531,) * 3, [])} True\nFalse True\n"


def test_a_run_may_not_raise_its_priority_whatever_the_runner_may(monkeypatch):
    """A host that grants priorities is simulated, since few let a test raise those limits."""
    limits = dict.fromkeys((resource.RLIMIT_RTPRIO, resource.RLIMIT_NICE), (40, 40))
    monkeypatch.setattr(resource, "setrlimit", limits.__setitem__)
    launch._set_resource_limits()
    assert limits[resource.RLIMIT_RTPRIO] == limits[resource.RLIMIT_NICE] == (0, 0)


def test_no_mount_crosses_between_a_run_and_a_host_that_shares_its_mounts(root, tmp_path):
    """The host is a mount namespace of the test's own, set up as systemd would."""
    code = """
import os, pathlib, sys, reachbox
from reachbox.sandbox.backends.native.libseccomp import Libseccomp
from reachbox.sandbox.host.data import Shown
from reachbox_guest import syscalls
data, copy, mounts = *sys.argv[1:], pathlib.Path("/proc/self/mountinfo")
syscalls.mount("", "/", "", syscalls.MS_REC | 0x100000)
before = mounts.read_text()
Shown.replaced = lambda *_: None  # or the new mount would end the session
with reachbox.Runner("native", data=data, pool=0) as runner, runner.session() as session:
    session.run("pass")
    print({*mounts.read_text().splitlines()} <= {*before.splitlines()})  # other tests may remove theirs
    syscalls.numbers.update({name: Libseccomp().number(name) for name in syscalls.UNWRAPPED})
    syscalls.restrict_tree(tree := syscalls.copy_tree(data), syscalls.ATTR_RDONLY)
    syscalls.attach_tree(tree, copy)
    syscalls.mount(data, f"{data}/later", "", syscalls.MS_BIND)
    print(os.listdir(f"{copy}/later"), session.run("import os\\nos.listdir('/data/later')").value)
"""
    (tmp_path / "data" / "later").mkdir(parents=True)
    (tmp_path / "copy").mkdir()
    command = ["unshare", "--mount", sys.executable, "-c", code, tmp_path / "data", tmp_path / "copy"]
    assert subprocess.check_output(command, text=True) == "True\n[] []\n"


def test_the_keeper_takes_nothing_from_the_runners_environment(native, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    with Runner(native, pool=0) as runner:
        runner.run("pass")
        assert "HOST_SECRET" not in newest_keeper().environ()
        assert "-I" in newest_keeper().cmdline()


def test_a_template_and_a_supervisor_hold_nothing_that_leads_to_another_run_or_the_host(root):
    with Runner("native") as runner, runner.session() as other, runner.session() as session:
        other.run("pass")
        session.run("import json")  # from a second template, which starts while the first has a container
        (newest,) = forked_templates()
        eventually(lambda: sorted(os.listdir(f"/proc/{newest.pid}/fd")) == ["0", "1", "2", "3"])
        *streams, to_keeper = (descriptors(newest)[number] for number in range(4))
        held = descriptors(min(newest.children(), key=lambda supervisor: supervisor.pid)).values()
    assert streams == ["/dev/null"] * 3
    assert to_keeper not in held
    assert [path for path in held if path.endswith(("/tasks", "/cgroup.procs"))] == []


def test_a_template_that_is_stuck_still_dies_with_its_keeper(native):
    with Runner(native, pool=0) as runner:
        runner.run("pass")
        (template,) = newest_keeper().children()
        try:
            template.suspend()
            newest_keeper().kill()
            eventually(lambda: is_gone(template))
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                template.kill()


def test_the_keeper_ends_with_a_runner_whose_forked_child_lives_on(native):
    code = """
import os, reachbox
runner = reachbox.Runner("native", pool=0)
runner.run("pass")
print(flush=True)
os.read(0, 1)
if not os.fork():
    os.read(0, 1)
os._exit(0)
"""
    with subprocess.Popen([sys.executable, "-c", code], 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        (theirs,) = psutil.Process(process.pid).children()
        process.stdin.write(b"\n")
        eventually(lambda: is_gone(theirs))


def test_a_closed_session_is_killed_even_if_its_supervisor_is_stuck_and_its_cgroup_goes(lone, monkeypatch):
    held, take = [], pool.ContainerPool.take

    async def take_and_hold(*arguments, **options):
        """So that the garbage collector does not close the container in the session's place."""
        held.append(await take(*arguments, **options))
        return held[-1]

    monkeypatch.setattr(pool.ContainerPool, "take", take_and_hold)
    with lone.session() as session:
        session.run("pass")
        _, supervisor, script = newest_keeper().children(recursive=True)
        lines = Path(f"/proc/{script.pid}/cgroup").read_text().splitlines()
        (name,) = {line[line.index(cgroups.PREFIX) :] for line in lines if cgroups.PREFIX in line}
        supervisor.suspend()
    eventually(lambda: is_gone(supervisor) and is_gone(script))
    eventually(lambda: not any(folder.endswith(name) for folder, _, _ in os.walk(cgroups.ROOT)))


def test_a_script_leads_a_session_of_its_own_so_that_interrupting_a_cell_reaches_its_children(lone):
    assert lone.run("import os\nos.getsid(0) == os.getpgid(0) == os.getpid()").value == "True"


def test_a_used_container_is_destroyed_while_its_runner_lives_on(native):
    with Runner(native, pool=0) as runner:
        runner.run("pass")
        eventually(lambda: len(newest_keeper().children(recursive=True)) == 1)


async def test_the_container_of_a_run_that_was_abandoned_is_destroyed(native):
    async with AsyncRunner(native, pool=0) as runner:
        await runner.run("pass")
        family = newest_keeper()
        called = asyncio.Queue()
        code = "import socket, time\nsocket.socket(socket.AF_UNIX).connect('\\0calls'); time.sleep(100)"
        run = asyncio.ensure_future(runner.run(code, timeout=100, on_call=called.put_nowait))
        (await called.get()).close()
        run.cancel()
        await asyncio.to_thread(eventually, lambda: len(family.children(recursive=True)) == 1)


def test_what_a_script_left_running_is_killed_without_waiting_for_the_containers_end(native, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_TO_ANSWER", 600)
    with Runner(native, pool=0) as runner:
        runner.run("setsid sleep 100 &", lang="bash")
        _, supervisor, *left = newest_keeper().children(recursive=True)
        eventually(lambda: all(map(is_gone, left)))
        assert not is_gone(supervisor)


def test_a_script_whose_output_nobody_reads_is_held_back_and_then_stopped(lone):
    events = lone.stream("import os\nfor _ in range(2**10): os.write(1, bytes(2**16))")
    try:
        next(events)
        _, _, script = newest_keeper().children(recursive=True)
        eventually(lambda: script.status() == psutil.STATUS_STOPPED)
        assert script.io_counters().write_chars < 2**24
    finally:
        events.cancel()
        list(events)


def test_an_idle_runners_cgroups_are_not_swept_by_another(lone):
    with Runner("native", pool=0) as sweeper:
        sweeper.run("pass")
    assert lone.run("1").value == "1"


def test_an_old_template_is_replaced_however_little_it_was_used(native, monkeypatch):
    monkeypatch.setattr(client, "TEMPLATE_SECONDS", 0)
    with Runner(native, pool=0) as runner:
        first = runner.run("hash('a')").value
        assert any(runner.run("import time; time.sleep(0.02); hash('a')").value != first for _ in range(200))


def test_the_keeper_holds_a_bounded_number_of_templates(native, monkeypatch):
    """A template is for one number of threads, so two limits on CPUs need two."""
    in_keeper(monkeypatch, "from reachbox.sandbox.backends.native import templates\ntemplates._ROOTS_KEPT = 1")
    with Runner(native, pool=0) as runner:
        runner.run("pass")
        (first,) = newest_keeper().children()
        runner.run("pass", limits=Limits(cpus=2))
        eventually(lambda: is_gone(first))


def test_a_container_that_was_given_up_while_it_was_cloned_is_killed():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, subprocess.Popen(["sleep", "10"]) as clone:
        template = keeper.TemplateProcess(ours, {"template": "", "threads": 1, "layer": None})
        template.cloning = container = keeper._KeptContainer({}, os.open(os.devnull, os.O_RDONLY), -1)
        container.wanted = False
        socket.send_fds(theirs, [b"cloned"], [handle := syscalls.pidfd_open(clone.pid)])
        keeper.Keeper(None, None, b"")._hear(template)
        assert clone.wait() == -9
    os.close(handle), os.close(container.process)


async def test_the_host_takes_only_a_socket_from_a_supervisor_and_passes_it_to_no_child():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, open(os.devnull) as file:
        container = client.NativeContainer(None, SocketLink(ours), None, None, None)
        for passed in (theirs, file):
            socket.send_fds(theirs, [b"c"], [passed.fileno()])
        with container.connection(b"") as connection:
            assert not connection.get_inheritable()
        with pytest.raises(Broken, match="no socket"):
            container.connection(b"")
        with pytest.raises(Broken, match="unexpected frame"):
            container.tunnel(wire.TUNNEL_DATA, b"")


@pytest.mark.parametrize(
    ("version", "limits"),
    [
        (1, {"memory.limit_in_bytes": 2**26, "memory.memsw.limit_in_bytes": 2**26, "cpu.cfs_quota_us": 50_000}),
        (2, {"memory.max": 2**26, "memory.swap.max": 0, "cpu.max": "50000 100000"}),
    ],
)
def test_every_limit_is_asked_of_either_kind_of_cgroup(version, limits):
    """The kernel is simulated: a machine has one kind, and few test machines have swap."""
    assert cgroups.limit_files(version, SPEC, limits_swap=True) == limits | {"pids.max": 9}


def test_a_host_that_lacks_a_controller_is_refused_by_name(tmp_path, monkeypatch):
    """Plain folders simulate the host's cgroups, first v1 and then v2."""
    monkeypatch.setattr(cgroups, "ROOT", str(tmp_path))
    with pytest.raises(Unavailable, match="memory cgroup controller is not mounted"):
        cgroups.own_folders()
    (tmp_path / "cgroup.controllers").write_text("memory pids\n")
    with pytest.raises(Unavailable, match="does not delegate the cpu controller"):
        cgroups.take_scope(str(tmp_path))


def test_a_limit_that_the_kernel_does_not_take_refuses_the_run(lone):
    limits = Limits()
    object.__setattr__(limits, "pids", 2**30)  # past the kernel's most
    with pytest.raises(Unavailable, match=r"pids\.max"):
        lone.run("print('ran')", limits=limits)


def unconfined_template(setup, to_keeper):
    """A template that gets no request, and so needs no container around it."""
    code = f"""
import os, sys
from reachbox_guest import template
os.dup2(0, template.KEEPER)
{setup}
template.main()
"""
    return subprocess.Popen([sys.executable, "-c", code], stdin=to_keeper, stdout=subprocess.PIPE)


def test_a_template_ends_when_its_socket_to_the_keeper_closes():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs, unconfined_template("", theirs) as template:
        try:
            ours.send(json.dumps({"numbers": {}, "hierarchies": {}, "seccomp": ""}).encode())
            ours.shutdown(socket.SHUT_WR)
            assert (template.wait(30), ours.recv(99)) == (0, b"ready")
        finally:
            template.kill()
