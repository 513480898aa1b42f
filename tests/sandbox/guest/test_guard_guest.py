"""Guards inside a container that others cover for, each called directly. Nothing here signals another process."""

import os
import signal
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import pytest

from reachbox_guest import layout, pauses, supervisor, wire, workdir
from reachbox_guest.channel import Channel, HostGone


def printed(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True, stdin=subprocess.DEVNULL)


@pytest.fixture
def signalled(monkeypatch):
    sent = []
    monkeypatch.setattr(os, "kill", lambda *signal: sent.append(signal))
    return sent


def test_outside_a_pid_namespace_the_supervisor_signals_nobody(signalled, monkeypatch):
    monkeypatch.setattr(os, "getpid", lambda: 2)
    supervisor.signal_all(0)
    assert signalled == []


def test_a_supervisor_that_fails_kills_everything_before_it_waits_for_the_host(signalled, monkeypatch):
    channel = SimpleNamespace(send=lambda *_: None, flush=lambda: signalled.append("flushed"))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "getpid", lambda: 1)
        patch.setattr(os, "_exit", sys.exit)
        supervisor.serve(channel, lambda: 1 / 0)
    assert signalled == [(-1, signal.SIGKILL), "flushed"]


def test_cpu_time_that_a_script_takes_while_it_is_held_comes_off_its_timeout(monkeypatch):
    """Three waits of a second are simulated, in each of which a script that woke itself ran for half."""
    now, used = [1], count(step=5 * 10**8)

    def wait(*_):
        now[0] += 1
        channel.backlog = now[0] < 4
        return [], [], []

    channel = SimpleNamespace(backlog=True, sent=0, incoming=0, outgoing=0, push=lambda: None)
    monkeypatch.setattr(pauses, "select", SimpleNamespace(select=wait))
    monkeypatch.setattr(pauses, "time", SimpleNamespace(monotonic=lambda: now[0]))
    assert pauses.Pauses(channel, now=0).wait_for_host(600, lambda: next(used)) == 601.5


def test_a_channel_that_the_host_has_closed_ends_the_supervisor():
    with open(os.devnull, "r+b") as closed, pytest.raises(HostGone):
        Channel(closed.fileno(), closed.fileno()).pull()


def test_a_script_sheds_the_supervisors_descriptors_whatever_their_numbers():
    code = """
import os, resource
from reachbox_guest import script
most = min(4096, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
held = [os.dup2(0, number) for number in (9, 150, 300, most - 1)]
script.shed_supervisor(0, 1, 2)
print([number for number in held if os.path.lexists(f"/proc/self/fd/{number}")])
"""
    assert printed(code) == "[]\n"


def test_runs_do_not_share_their_templates_multiprocessing_key():
    code = """
import multiprocessing
from reachbox_guest.preload import Preload
inherited = bytes(multiprocessing.current_process().authkey)
Preload().reseed()
print(multiprocessing.current_process().authkey == inherited)
"""
    assert printed(code) == "False\n"


def test_a_container_forbids_new_privileges_even_if_its_template_did_not(native):
    """Only the steps that concern privileges are taken, in a user namespace of the test's own."""
    code = """
from reachbox_guest import confine, syscalls
for step in ("_join_cgroups", "map_user", "_mount_private_folders", "_raise_loopback"):
    setattr(confine, step, lambda *_: None)
confine.Confinement._mount_proc = lambda _: None
confine.layout.mount_table = list
syscalls.SeccompFilter.load = lambda _: None
syscalls.unshare(syscalls.CLONE_NEWUSER)
confine.Confinement(b"", {}).apply([], 0, 0, 0)
print(open("/proc/self/status").read())
"""
    assert "NoNewPrivs:\t1\n" in printed(code)


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A folder that stands for /work, beside one that stands for the rest of the container."""
    for name in ("work", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "outside" / "file").write_text("outside")
    monkeypatch.setattr(layout, "WORK", str(tmp_path / "work"))
    return tmp_path / "work"


@pytest.mark.parametrize("swapped_for", ["a link", "a folder's link", "a pipe"])
def test_a_file_that_is_swapped_after_the_listing_leads_nowhere_and_holds_nothing_up(work, swapped_for):
    (work / "first").touch()
    (work / "folder").mkdir()
    (file := work / "folder" / "file").write_text("the file")
    sent = []

    def send(kind, payload):
        sent.append(payload)
        if (kind, payload) == (wire.FILE, b"first"):
            file.unlink()
            if swapped_for == "a link":
                file.symlink_to(work.parent / "outside" / "file")
            elif swapped_for == "a pipe":
                os.mkfifo(file)
            else:
                file.parent.rmdir()
                file.parent.symlink_to(work.parent / "outside")

    workdir.Workdir(2**20).send_changes(SimpleNamespace(send=send, flush=lambda **_: None))
    assert b"first" in sent
    assert b"outside" not in sent


def test_the_listing_of_work_stops_at_its_bound_and_says_so(work, monkeypatch):
    monkeypatch.setattr("reachbox_guest.names.MAX_ENTRIES", 3)
    for name in "abcde":
        (work / name).mkdir()
    report = workdir.Workdir(2**20).send_changes(None)
    assert not report["complete"]
    assert "over 3 entries" in dict(report["skipped"])["*"]
