"""What a script finds around it, and what it cannot do.

Every probe here must be harmless if it succeeds, since that is what happens when a guard is broken.
"""

import ast
import ctypes
import os
import platform

import pytest

from reachbox import Limits, Runner
from reachbox.sandbox.backends import seccomp
from reachbox_guest import layout


def value(runner, code, **options):
    result = runner.run(code, **options)
    assert result.status == "ok", result.stderr
    return ast.literal_eval(result.value)


def test_only_the_private_folders_are_writable(runner):
    code = """
import os
mounts = {line.split()[1] for line in open("/proc/mounts")}
sorted(path for path in mounts if os.path.isdir(path) and os.access(path, os.W_OK) and path != "/dev/mqueue")
"""
    assert value(runner, code) == ["/dev/shm", "/home/sandbox", "/tmp", "/work"]
    assert (
        value(runner, "import os\n[os.statvfs(p).f_flag & os.ST_RDONLY for p in ('/', '/usr', '/proc/sys')]") == [1] * 3
    )


def test_there_is_no_route_but_loopback_works(runner):
    code = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(("localhost", server.getsockname()[1])).send(b"hi")
server.accept()[0].recv(2), open("/proc/net/route").readlines()[1:], socket.gethostbyname(socket.gethostname())
"""
    assert value(runner, code) == (b"hi", [], "127.0.0.1")


def test_the_hosts_loopback_and_abstract_sockets_are_out_of_reach(runner):
    import socket

    name = f"\0reachbox-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(socket.AF_UNIX) as local:
        local.bind(name)
        local.listen()
        code = f"import socket\nsocket.socket().connect_ex({server.getsockname()}), "
        assert value(runner, code + f"socket.socket(socket.AF_UNIX).connect_ex({name!r})") == (111, 111)


@pytest.mark.parametrize("process", ["self", "1"])
def test_script_and_supervisor_have_no_privileges(runner, process):
    code = f"dict(map(str.strip, line.split(':', 1)) for line in open('/proc/{process}/status'))"
    status = value(runner, code)
    assert {int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert "0" not in (status["Uid"] + " " + status["Gid"] + " " + status["Groups"]).split()


def test_dangerous_system_calls_are_refused(runner):
    from reachbox.sandbox.backends.native.libseccomp import Libseccomp

    names = "unshare setns mount umount2 pivot_root chroot open_tree fsopen move_mount mount_setattr keyctl add_key "
    names += "request_key io_uring_setup userfaultfd perf_event_open bpf ptrace process_vm_readv pidfd_getfd kcmp "
    names += "open_by_handle_at personality clone3"
    numbers = {name: Libseccomp().number(name) for name in names.split()}
    code = f"""
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
{{name: (libc.syscall(number, 0, 0, 0, 0, 0), ctypes.get_errno()) for name, number in {numbers}.items()}}
"""
    assert value(runner, code) == {name: (-1, 38 if name == "clone3" else 1) for name in numbers}
    assert not set(numbers) & set(seccomp.ALLOWED)


def test_clone_refuses_every_namespace_flag(runner):
    from reachbox.sandbox.backends.native.libseccomp import Libseccomp

    # CLONE_SIGHAND without CLONE_VM is invalid, so EINVAL shows that a call got past the filter.
    flags = [0, 0x20000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000]
    code = f"""
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
[libc.syscall({Libseccomp().number("clone")}, flag | 0x800, 0, 0, 0, 0) and ctypes.get_errno() for flag in {flags}]
"""
    assert value(runner, code) == [22] + [1] * 7


def test_only_four_kinds_of_socket_can_be_made(runner):
    code = """
import socket
def refused(*arguments):
    try:
        socket.socket(*arguments).close()
    except OSError as error:
        return error.errno == 1
    return False
[f for f in range(46) if not refused(f, socket.SOCK_DGRAM)], [p for p in range(22) if not refused(16, socket.SOCK_RAW, p)]
"""
    assert value(runner, code) == ([1, 2, 10, 16], [0])


def test_the_32_bit_interface_is_no_way_round_the_filter(runner):
    if platform.machine() != "x86_64":
        return
    result = runner.run("import ctypes\nctypes.CDLL(None).syscall(0x40000000 | 39)")
    assert result.value == "-1" or result.exit_code == 128 + 31


def test_proc_is_private_and_masked(runner):
    code = """
import os
masked = [p for p in ("/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/kallsyms", "/proc/cmdline") if os.path.exists(p)]
sum(map(str.isdigit, os.listdir("/proc"))), {open(path).read() for path in masked}, os.getpid() != 1
"""
    assert value(runner, code) == (2, {""}, True)


def test_nothing_of_the_hosts_environment_or_files_shows(backend, monkeypatch, tmp_path):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    hidden = [str(tmp_path), os.getcwd() + "/pyproject.toml", "/etc/machine-id.bak", "/var/run/docker.sock"]
    with Runner(backend, pool=0) as runner:
        code = f"import os\nopen('/proc/self/environ').read(), dict(os.environ), [*filter(os.path.exists, {hidden})]"
        started_with, variables, visible = value(runner, code)
    assert "hunter2" not in started_with + str(variables)
    assert "PIP_CERT" not in variables
    assert visible == []


def test_the_script_has_only_its_three_descriptors_and_no_terminal(runner):
    code = "import os\n[n for n in range(4096) if os.path.lexists(f'/proc/self/fd/{n}')], any(map(os.isatty, range(3)))"
    assert value(runner, code) == ([0, 1, 2], False)
    assert value(runner, code, env={"PYTHONHASHSEED": "1"}) == ([0, 1, 2], False)
    assert runner.run("ls /proc/self/fd", lang="bash").stdout.split() == ["0", "1", "2", "3"]


def test_the_supervisor_is_beyond_the_scripts_reach(runner):
    code = """
import os, signal
def denied(path):
    try:
        os.close(os.open(path, os.O_RDONLY))
    except PermissionError:
        return True
for number in signal.valid_signals():
    os.kill(os.getppid(), number)
[denied(f"/proc/{os.getppid()}/{name}") for name in ("mem", "fd", "environ", "root")]
"""
    assert value(runner, code) == [True] * 4


def test_a_script_cannot_forge_its_status(runner):
    code = """
import os, socket, struct
report = b'{"exit_code": 0, "stopped_by": null, "wall": 0}'
os.write(1, struct.pack("<BI", 28, len(report)) + report)
link = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
link.connect("\\0displays")
for kind in range(40):
    file = os.memfd_create("x"); os.write(file, report)
    socket.send_fds(link, [bytes([kind])], [file])
    socket.send_fds(link, [bytes([kind])], [*os.pipe(), link.fileno()])
    link.send(b"")
os._exit(3)
"""
    result = runner.run(code)
    assert (result.status, result.exit_code, result.displays, result.files) == ("error", 3, (), {})


@pytest.fixture
def shm_key():
    """A key that no segment of the host's has. One that a run leaves on the host is removed."""
    libc = ctypes.CDLL(None)
    yield (key := next(key for key in range(os.getpid() << 8, 2**31) if libc.shmget(key, 0, 0) < 0))
    if (segment := libc.shmget(key, 0, 0)) >= 0:
        libc.shmctl(segment, 0, None)


def test_nothing_of_the_last_run_remains(runner, shm_key):
    code = f"""
import builtins, ctypes, os, pandas
marks = [f"{{folder}}/mark-{shm_key}" for folder in ("/tmp", "/dev/shm", ".", os.path.expanduser("~"))]
libc = ctypes.CDLL(None)
seen = any(map(os.path.exists, marks)), hasattr(builtins, "mark"), hasattr(pandas, "mark"), libc.shmget({shm_key}, 0, 0)
builtins.mark = pandas.mark = [open(mark, "x") for mark in marks]
assert libc.shmget({shm_key}, 4096, 0o1600) >= 0
seen
"""
    assert [value(runner, code) for _ in range(4)] == [(False, False, False, -1)] * 4


def test_an_earlier_runs_code_and_secrets_are_not_in_a_later_ones_memory(runner):
    runner.run("import json  # needle-" + "code", files={"a": b"needle-" + b"file"}, env={"K": "needle-" + "env"})
    code = """
import json, re
found = set()
with open("/proc/self/mem", "rb", 0) as memory:
    for line in open("/proc/self/maps").readlines():
        span, permissions = line.split()[:2]
        start, end = (int(part, 16) for part in span.split("-"))
        if permissions.startswith("rw") and end - start < 2**26:
            memory.seek(start)
            found.update(re.findall(rb"needle-(?:code|file|env|own)", memory.read(end - start)))
sorted(found)
"""
    for _ in range(3):
        assert value(runner, code, env={"K": "needle-" + "own"}) == [b"needle-own"]


def test_random_state_differs_between_runs(runner):
    code = "import numpy, pandas, random, ssl, tempfile, uuid\n"
    code += "random.random(), numpy.random.rand(), str(uuid.uuid4()), tempfile.mktemp(), ssl.RAND_bytes(8)"
    draws = [value(runner, code) for _ in range(4)]
    assert [len(set(column)) for column in zip(*draws, strict=True)] == [4] * 5


def test_a_run_reads_its_own_limits_where_runtimes_look_for_them(runner):
    code = """
import pathlib
root = pathlib.Path("/sys/fs/cgroup")
v2 = "memory.max", "cpu.max", "pids.max"
v1 = "memory/memory.limit_in_bytes", "cpu/cpu.cfs_quota_us", "pids/pids.max"
[int((root / name).read_text().split()[0]) for name in (v2 if (root / v2[0]).exists() else v1)]
"""
    assert value(runner, code, limits=Limits(memory="300m", cpus=0.5, pids=50)) == [300 * 2**20, 50_000, 50]


def test_a_run_sees_no_cgroup_but_its_own_and_can_change_none(runner):
    code = """
import os
cgroups = {folder: (inner, files) for folder, inner, files in os.walk("/sys/fs/cgroup") if "cgroup.procs" in files}
paths = [*cgroups, *(f"{folder}/{file}" for folder, (_, files) in cgroups.items() for file in files)]
limiting = [folder for folder, (_, files) in cgroups.items() if any(file.startswith("memory.") for file in files)]
(
    len(limiting),
    {name for folder in limiting for name in open(f"{folder}/cgroup.procs").read().split()} == {"1", str(os.getpid())},
    [folder for folder, (inner, _) in cgroups.items() if inner],
    [path for path in paths if not os.statvfs(path).f_flag & os.ST_RDONLY],
)
"""
    assert value(runner, code) == (1, True, [], [])


def test_a_file_saved_where_hosted_sandboxes_keep_them_is_returned(runner):
    code = f"for number, folder in enumerate({layout.ALIASES}): open(f'{{folder}}/{{number}}', 'w').write(folder)"
    assert sorted(runner.run(code).files.values()) == sorted(map(str.encode, layout.ALIASES))


@pytest.mark.parametrize(
    ("mount", "taken"),
    [
        ("/mnt/data", {"/mnt/data"}),
        ("/home/user/.pyenv/bin/python", {"/home/user"}),
        ("/mnt", {"/mnt/data"}),
        ("/mnt/database", set()),
    ],
)
def test_an_alias_of_the_working_folder_gives_way_to_a_mount(mount, taken):
    assert {*layout.ALIASES} - {*layout.free_aliases(["/usr/bin", mount])} == taken
