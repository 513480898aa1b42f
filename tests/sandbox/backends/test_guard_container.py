"""Guards of a container on either backend, each read from the kernel's own account or met for real."""

import errno

from reachbox.sandbox.backends import seccomp
from reachbox_guest import layout, wire
from tests.sandbox.test_container import value

SEND = """
import os, socket
link = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
link.connect("\\0displays")
def send(kind, descriptor):
    socket.send_fds(link, [bytes([kind])], [descriptor])
"""


def mount_options(runner):
    code = "{line.split()[1]: line.split()[3].split(',') for line in open('/proc/self/mounts')}"
    return value(runner, code)


def test_no_folder_that_a_script_can_write_honours_setuid_bits_or_devices(runner):
    options = mount_options(runner)
    assert [path for path in layout.WRITABLE if not {"nosuid", "nodev"} <= set(options[path])] == []


def test_there_is_no_device_but_the_harmless_ones(runner):
    code = """
import pathlib
[path.name for path in pathlib.Path("/dev").iterdir() if not path.is_symlink() and not path.is_dir()]
"""
    assert sorted(value(runner, code)) == ["full", "null", "random", "tty", "urandom", "zero"]


def test_open_files_are_bounded_and_no_core_can_be_dumped(runner):
    code = "from resource import *\ngetrlimit(RLIMIT_NOFILE)[1], getrlimit(RLIMIT_CORE)"
    files, core = value(runner, code)
    assert 0 < files <= 4096
    assert core == (0, 0)


def test_whatever_tells_of_the_host_is_covered_and_whatever_steers_it_is_read_only(runner):
    telling = "acpi asound scsi cmdline interrupts kallsyms kcore key-users keys latency_stats sched_debug "
    telling += "sysrq-trigger timer_list timer_stats"
    covered = [*(f"/proc/{name}" for name in telling.split()), "/sys/firmware", "/sys/devices/virtual/powercap"]
    steering = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys"]
    code = f"""
import os
shown = [p for p in filter(os.path.exists, {covered}) if (os.listdir(p) if os.path.isdir(p) else os.path.isfile(p))]
shown, [p for p in filter(os.path.exists, {steering}) if not os.statvfs(p).f_flag & os.ST_RDONLY]
"""
    assert value(runner, code) == ([], [])


def test_a_scripts_input_is_not_the_supervisors_channel(runner):
    assert value(runner, "import os\nos.readlink('/proc/self/fd/0')") == "/dev/null"


def test_a_runs_files_cannot_stand_in_for_the_modules_that_start_it(runner):
    files = {"reachbox_guest.py": "print('theirs')", "ctypes.py": "print('theirs')", "struct.py": "print('theirs')"}
    assert runner.run("print('ran')", files=files, env={"PYTHONHASHSEED": "1"}).stdout == "ran\n"


def test_a_socket_pair_is_of_no_other_family(runner):
    code = """
import socket
def refused(family):
    try:
        socket.socketpair(family)
    except OSError as error:
        return error.errno == 1
[refused(socket.AF_UNIX), refused(socket.AF_INET)]
"""
    assert value(runner, code) == [None, True]


def test_a_call_that_is_on_no_list_does_not_reach_the_kernel(runner):
    assert "vmsplice" not in (*seccomp.ALLOWED, *seccomp.FORBIDDEN)
    code = "import ctypes\nctypes.CDLL(None, use_errno=True).vmsplice(-1, None, 0, 0), ctypes.get_errno()"
    assert value(runner, code) == (-1, errno.ENOSYS)


def test_no_kind_of_engine_is_told_to_allow_by_default():
    profiles = [seccomp.docker_profile(chooses_default_error=modern) for modern in (True, False)]
    assert [profile["defaultAction"] for profile in profiles] == ["SCMP_ACT_ERRNO", "SCMP_ACT_TRACE"]


def test_no_call_that_steers_the_machine_is_on_the_list():
    steering = "init_module finit_module delete_module kexec_load kexec_file_load reboot clock_settime clock_adjtime "
    steering += "settimeofday adjtimex swapon swapoff acct syslog sethostname setdomainname iopl ioperm quotactl "
    steering += "process_vm_writev process_madvise name_to_handle_at fanotify_init fsmount fsconfig fspick"
    assert not set(steering.split()) & {*seccomp.ALLOWED, *(name for name, _ in seccomp.CONDITIONAL)}


def test_when_memory_runs_out_the_kernel_prefers_the_script_to_the_supervisor(runner):
    script, supervisor = value(runner, "[int(open(f'/proc/{p}/oom_score_adj').read()) for p in ('self', 1)]")
    assert script == 1000 > supervisor


def test_a_script_that_gets_hold_of_its_link_still_cannot_report_its_own_exit_code(runner):
    early = """
import os, stat, time
for number in range(3, 4096):
    if os.path.exists(f"/proc/self/fd/{number}") and stat.S_ISSOCK(os.fstat(number).st_mode):
        print(os.write(number, bytes(1)), flush=True)
time.sleep(0.7)  # longer than the supervisor follows a script that has ended
os._exit(3)
"""
    result = runner.run("pass", files={"early/sitecustomize.py": early}, env={"PYTHONPATH": "/work/early"})
    assert (result.stdout, result.exit_code) == ("1\n", 3)


def test_a_child_left_in_the_scripts_own_group_does_not_hold_the_run_until_its_timeout(runner):
    result = runner.run("(sleep 10; echo late) & echo done", lang="bash", timeout=200)
    assert (result.status, result.stdout) == ("ok", "done\n")


def test_the_proxys_certificate_is_written_through_no_link_that_a_cell_left(runner):
    with runner.session(allow=["ok.test"]) as session:
        assert session.run('ln -sf /tmp/target "$SSL_CERT_FILE"', lang="bash").status == "ok"
        assert session.run('ls /tmp; head -c 10 "$SSL_CERT_FILE"', lang="bash").stdout == "-----BEGIN"


def test_only_a_regular_file_is_taken_as_a_value(runner):
    assert runner.run(f"{SEND}\nsend({wire.VALUE}, os.open('/dev/zero', os.O_RDONLY));").value is None


def test_a_display_that_is_too_large_is_dropped_and_the_run_goes_on(runner):
    code = f"{SEND}\nos.ftruncate(file := os.memfd_create('x'), {wire.MAX_DISPLAY + 1})\nsend({wire.DISPLAY}, file)\n7"
    result = runner.run(code)
    assert (result.value, result.displays, result.limits_hit) == ("7", (), ("output",))


def test_a_script_cannot_use_up_the_supervisors_descriptors(runner):
    result = runner.run(f"{SEND}\nfor _ in range({layout.MAX_OPEN_FILES}): send(0, 0)\nopen('kept', 'w').write('x')")
    assert (result.value, result.files) == ("1", {"kept": b"x"})


def test_a_run_that_leaves_thousands_of_links_still_returns_its_files(runner):
    result = runner.run("import os\nfor n in range(2100): os.symlink('x', str(n))\nopen('kept', 'w').write('x')")
    assert (result.files, result.files_complete) == ({"kept": b"x"}, False)
    assert 0 < len(result.skipped) < 2100
