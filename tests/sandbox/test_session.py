import asyncio
import time

import pytest

from reachbox import AsyncRunner, Busy, Limits, Runner, SessionEnded
from tests.sandbox.processes import eventually


def test_variables_and_files_last_and_each_cell_reports_its_own(runner):
    with runner.session() as session, runner.session() as other:
        first = session.run("x = 1; print('one'); open('a', 'w').write('1');", files={"in": b"0"})
        second = session.run("print(input()); open('b', 'w').write(open('in').read()); x + 1", stdin="two")
        third = session.run("cat a; rm b; ls", lang="bash", remove=["in"])
        assert "NameError" in other.run("x").stderr
        assert session.run("import sys\nx, sys.stdin.read()").value == "(1, '')"
    assert (first.stdout, first.files, first.state_kept) == ("one\n", {"a": b"1"}, True)
    assert (second.stdout, second.files, second.value) == ("two\n", {"b": b"0"}, "2")
    assert (third.stdout, third.files, third.deleted, third.state_kept) == ("1a\n", {}, ("b",), True)
    assert runner.run("1").state_kept is None


def test_errors_and_exits_keep_the_state(runner):
    with runner.session() as session:
        session.run("def share(n):\n    return 1 / n")
        failed, left = session.run("share(0)"), session.run("import sys; sys.exit(3)")
        assert (failed.status, failed.exit_code, left.exit_code) == ("error", 1, 3)
        assert "return 1 / n" in failed.stderr and "reachbox" not in failed.stderr
        assert session.run("share(2)").value == "0.5"


def test_await_keeps_its_event_loop_between_cells(runner):
    with runner.session() as session:
        session.run("import asyncio\ntask = asyncio.ensure_future(asyncio.sleep(0.05, 7)); await asyncio.sleep(0)")
        assert session.run("await task").value == "7"


@pytest.mark.parametrize(
    ("lang", "cell"),
    [
        ("python", "while True: pass"),
        ("python", "import subprocess; subprocess.run(['sleep', '99'])"),
        ("python", "import asyncio; await asyncio.sleep(99)"),
        ("bash", "trap '' INT; sleep 99"),
    ],
)
def test_a_cell_that_times_out_is_interrupted_and_state_survives(runner, lang, cell):
    with runner.session() as session:
        session.run("x = 1")
        result = session.run(cell, lang=lang, timeout=0.4)
        assert (result.status, result.limits_hit, result.state_kept) == ("timeout", ("time",), True)
        assert session.run("x").value == "1"


@pytest.mark.parametrize(
    ("cell", "status"),
    [
        ("import signal\nsignal.signal(2, signal.SIG_IGN)\nwhile True: pass", "timeout"),
        ("b'x' * 2**30", "out_of_memory"),
        ("import os; os._exit(1)", "error"),
    ],
)
def test_when_state_is_lost_the_result_says_so_and_files_remain(runner, cell, status):
    with runner.session(limits=Limits(memory="128m")) as session:
        session.run("x = open('kept', 'w').write('1')")
        result = session.run(cell, timeout=1)
        assert (result.status, result.state_kept) == (status, False)
        after = session.run("'x' in globals(), open('kept').read()")
        assert (after.value, after.limits_hit) == ("(False, '1')", ())


def test_nothing_runs_between_cells(runner):
    with runner.session() as session:
        session.run("import threading, time\ndef spin():\n    while True: pass\nthreading.Thread(target=spin).start()")
        before = float(session.run("time.process_time()").value)
        time.sleep(1)
        assert float(session.run("time.process_time()").value) - before < 0.5


def test_the_supervisor_writes_through_no_link_that_a_cell_left(runner):
    with runner.session() as session:
        session.run("ln -s /tmp/target file; ln -s /tmp folder; mkdir was-folder; touch was-file", lang="bash")
        files = {"file": b"1", "folder/target": b"2", "was-folder": b"3", "was-file/a": b"4"}
        result = session.run("cat file folder/target was-folder was-file/a; ls /tmp", lang="bash", files=files)
        assert (result.stdout, result.files) == ("1234", {})


def test_files_that_do_not_fit_stop_the_cell_but_not_the_session(runner):
    with runner.session(limits=Limits(work="2m")) as session:
        session.run("x = open('old', 'wb').write(bytes(1_500_000))")
        refused = session.run("print('ran')", files={"new": bytes(1_500_000)})
        assert (refused.status, refused.stdout, refused.limits_hit) == ("error", "", ("disk",))
        assert "new cannot be put in place: No space left" in refused.stderr
        assert session.run("import os\nx, os.listdir()").value == "(1500000, ['old'])"


def test_an_idle_or_closed_session_has_ended(runner):
    with runner.session(idle_timeout=0.5) as session:
        session.run("import time; time.sleep(0.8)")
        session.run("x = 1")
        eventually(lambda: session.ended)
        with pytest.raises(SessionEnded, match=r"idle for 0\.5 s"):
            session.run("x")
    with runner.session() as session:
        session.run("x = 1")
    with pytest.raises(SessionEnded, match="closed"):
        session.run("x")


async def test_cancelling_a_cells_task_interrupts_it_and_keeps_the_state(backend):
    async with AsyncRunner(backend, pool=0) as runner, runner.session() as session:
        await session.run("x = 1")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.run("while True: print(x)", timeout=250), 0.3)
        results = await asyncio.gather(*(session.run("x += 1\nx") for _ in range(3)))
        assert [(result.value, result.stdout) for result in results] == [("2", ""), ("3", ""), ("4", "")]


def test_open_sessions_count_against_the_hosts_memory(backend):
    with Runner(backend, pool=0) as runner:
        large = Limits(memory=runner.capacity()[1] * 2 // 3)
        with runner.session(limits=large) as session:
            session.run("pass")
            with pytest.raises(Busy, match="open sessions hold"):
                runner.run("pass", limits=large)
        assert runner.run("1", limits=large).value == "1"


def test_a_cell_searches_the_heap_only_for_a_file_that_is_new(runner):
    count = "import gc\nreal, sizes = gc.get_objects, []\ngc.get_objects = lambda *a: sizes.append(len(found := real(*a))) or found"
    with runner.session() as session:
        session.run(
            "import sqlite3\nlog, db = open('log', 'w'), sqlite3.connect('db'); db.execute('create table t(a)')"
        )
        session.run(f"{count}\nheap = [[] for _ in range(100_000)]")
        session.run("sizes.clear()")
        for number in range(1, 4):
            assert session.run("log.write('x'); heap += [[] for _ in range(30_000)]").files == {"log": b"x" * number}
        assert int(session.run("max(sizes, default=0)").value) < 10_000
        assert session.run("old = open('old', 'w'); old.write('y'); gc.collect()").files == {"old": b"y"}


def test_a_cell_is_read_in_the_encoding_that_it_declares(runner):
    with runner.session() as session:
        assert session.run(b"# coding: latin-1\nprint('\xe9')").stdout == "é\n"
        assert "SyntaxError" in session.run(b"print('\xe9')").stderr


def test_a_later_cells_start_up_variable_takes_effect_or_is_said_not_to(runner):
    with runner.session() as session:
        session.run("import time")
        assert session.run("time.localtime(0).tm_hour", env={"TZ": "EST5"}).value == "19"
        assert "only new processes see PYTHONPATH" in session.run("1", env={"PYTHONPATH": "lib"}).stderr
