"""A run whose reader has left, or whose host has stopped, still ends as it should."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import time

import psutil
import pytest

from reachbox import AsyncRunner, Result, Runner

ENDLESS = "import time\nwhile True: print('x' * 100); time.sleep(0.001)"
HOST = """
import sys
from reachbox import Runner
from reachbox.sandbox.execution import run
run._GRACE = 0.2
with Runner("native", pool=0) as runner:
    for event in runner.stream(sys.argv[1], timeout=2):
        if event.kind == "stderr":
            print(flush=True)
print(event.status, event.stdout[-4:].strip(), *event.files)
"""
pytestmark = pytest.mark.timeout(60)


def test_breaking_out_of_a_stream_that_is_kept_ends_its_cell(runner):
    with runner.session() as session:
        events = session.stream(f"x = 1\n{ENDLESS}", timeout=250)
        for _ in events:
            break
        assert session.run("x").value == "1"
        assert [*events][-1].status == "cancelled"


def test_breaking_out_of_a_stream_that_is_kept_frees_its_place(native):
    with Runner(native, concurrency=1, pool=0) as runner:
        events = runner.stream(ENDLESS, timeout=250)
        for _ in events:
            break
        assert runner.run("1").value == "1"


async def test_breaking_out_of_an_async_stream_that_is_kept_ends_its_cell(native):
    async with AsyncRunner(native, pool=0) as runner, runner.session() as session:
        events = session.stream(f"x = 1\n{ENDLESS}", timeout=250)
        async for _ in events:
            break
        assert (await asyncio.wait_for(session.run("x"), 20)).value == "1"
        assert [event async for event in events][-1].status == "cancelled"


def test_a_cell_whose_stream_is_not_being_read_makes_way_and_loses_nothing(runner):
    with runner.session() as session:
        events = session.stream("import time\nfor x in range(50): print(x); time.sleep(0.004)")
        first = next(events)
        assert session.run("x").value == "49"
        *rest, result = events
    assert isinstance(result, Result) and result.status == "ok"
    assert "".join(event.text for event in (first, *rest)).split() == [*map(str, range(50))]


def test_a_flood_that_nobody_reads_is_cancelled_for_the_next_cell(native):
    with Runner(native, pool=0) as runner, runner.session() as session:
        events = session.stream("x = 1\nwhile True: print('x' * 60000)", timeout=250)
        next(events)
        assert session.run("x").value == "1"
        assert [*events][-1].status == "cancelled"


@pytest.mark.slow
def test_a_host_that_was_stopped_past_the_timeout_gives_the_result(native):
    """Three at once: only the host stops; the same, and the script fills its pipes; everything stops, as in sleep."""
    begin, end = "import sys, time\nprint(file=sys.stderr); time.sleep(0.3)\n", "open('a', 'w'); print('end')"
    middles = "", "for _ in range(3000): print('x' * 1000)\n", "time.sleep(0.2)\n"
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    hosts, stopped = [], []
    try:
        for middle in middles:
            hosts.append(host := subprocess.Popen([sys.executable, "-c", HOST, begin + middle + end], **options))
            assert host.stdout.readline()
            family = psutil.Process(host.pid).children(recursive=True) if middle is middles[2] else []
            for process in (psutil.Process(host.pid), *family):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
                    stopped.append(process)
        time.sleep(2.6)  # the stop itself, which must outlast the timeout on the kernel's clock
    finally:
        for process in stopped:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()
    assert [host.communicate()[0].strip() for host in hosts] == ["ok end a"] * 3


def test_a_script_does_not_run_on_while_its_output_is_not_taken(native):
    spins = "import os\nif os.fork():\n    while True: print('x' * 60000)\n{}\nwhile True: pass"
    wakes = """import ctypes, struct
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
assert not libc.timer_create(1, struct.pack('qii48x', 0, 18, 0), ctypes.byref(timer))
assert not libc.timer_settime(timer, 0, struct.pack('4q', 0, 10**7, 0, 10**7), None)"""
    with Runner(native, pool=0) as runner:
        streams = [runner.stream(spins.format(middle), timeout=0.8) for middle in ("", wakes)]
        for events in streams:
            next(events)
        time.sleep(2)  # the reader's absence, in which a script that ran on would use twice its time
        results = [[*events][-1] for events in streams]
    assert [(result.status, result.stderr, result.usage.cpu_ms < 1600) for result in results] == [
        ("timeout", "", True)
    ] * 2


def test_signals_that_the_host_ignores_or_blocks_work_in_a_script(backend):
    code = f"""
import signal
from reachbox import Runner
for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT): signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGALRM])
with Runner({backend!r}, pool=0) as runner:
    print(runner.run("grep -E 'Sig(Blk|Ign)' /proc/self/status", lang="bash").stdout)
"""
    masks = subprocess.check_output([sys.executable, "-c", code], text=True).split()[1::2]
    assert [int(mask, 16) & ~(3 << 31) for mask in masks] == [0, 0]  # the signals 32 and 33 are the C library's own


def test_the_guest_takes_no_ignored_signal_from_an_engine_started_in_the_background():
    code = "import _signal as s; from reachbox_guest import start; start._reset_signals(); print(s.getsignal(1), s.getsignal(2))"
    shell = 'trap "" HUP INT; exec "$0" -c "$1"'
    printed = subprocess.check_output(["bash", "-c", shell, sys.executable, code], text=True)
    assert printed.split() == ["0", "0"]


def test_the_reference_python_hears_an_interrupt_that_the_tests_ignore():
    from tests.sandbox.guest.plain_python import under_plain_python
    from tests.sandbox.guest.programs import STANDARD

    previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        assert under_plain_python.__wrapped__(STANDARD["sigint-caught"])[1] == "caught\n"
    finally:
        signal.signal(signal.SIGINT, previous)
