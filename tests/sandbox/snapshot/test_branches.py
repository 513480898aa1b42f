"""Runs and sessions that start from a snapshot, and forks."""

import asyncio
import re
import subprocess
import sys

import pytest

from reachbox import AsyncRunner, BadRequest, Limits, Runner, SessionEnded
from tests.sandbox.snapshot.conftest import LARGE, changed, settings_in, snapshot_of

FILES = """
import os, sqlite3
os.makedirs('a/empty'); os.symlink('a', 'link')
for name in 'main.py', 'a/tool', 'none': open(name, 'w').close()
open('a/tool', 'w').write('text'); os.chmod('a/tool', 0o750); os.utime('a/tool', (5, 5)); os.chmod('a', 0o500)
rows, db = [1], sqlite3.connect(':memory:')
"""


@pytest.mark.parametrize("more", ["large = bytearray(9)", LARGE], ids=["small", "large"])
def test_each_branch_has_the_variables_and_files_and_changes_no_other(runner, more):
    look = "rows, large[0] == first, open('a/tool').read()"
    change = "rows.append(2); large[0] ^= 1; open('a/tool', 'w').write('new');"
    with runner.session() as session:
        session.run(f"{FILES}{more}\nfirst = large[0]")
        snapshot = session.snapshot()
        assert set(snapshot.skipped) == {"db", "/work/link"}
        assert (snapshot.files(), snapshot.read("a/tool")) == ({"a/tool": 4, "main.py": 0, "none": 0}, b"text")
        result = runner.run(
            f"info = os.stat('a/tool')\nprint(oct(info.st_mode), info.st_mtime)\n{change}", snapshot=snapshot
        )
        assert (result.stdout, result.files, result.deleted) == ("0o100750 5.0\n", {"a/tool": b"new"}, ())
        assert result.not_restored == snapshot.skipped
        with session.fork() as fork:
            assert (
                fork.run(f"print({look}, sorted(os.listdir('a')))\n{change}").stdout
                == "[1] True text ['empty', 'tool']\n"
            )
            assert fork.not_restored == snapshot.skipped
        assert session.run(f"{look}, db.execute('select 1').fetchall()").value == "([1], True, 'text', [(1,)])"
    with runner.session(snapshot=snapshot.id) as later:
        assert later.run("cat a/tool", lang="bash").stdout == "text"
        snapshot.delete()
        assert later.run(look).value == "([1], True, 'text')"
    with pytest.raises(BadRequest, match="no snapshot"):
        runner.run("1", snapshot=snapshot)


def test_a_runs_own_files_and_variables_come_after_the_snapshots(box):
    snapshot = snapshot_of(box, "import os\nos.environ.update(A='old', B='old')\nfor n in 'abc': open(n, 'w').write(n)")
    code = "print(os.environ['A'], os.environ['B'], input(), open('a').read(), os.path.exists('b')); os.remove('c')"
    result = box.run(code, snapshot=snapshot, env={"A": "new"}, files={"a": "mine"}, remove=["b"], stdin="in")
    assert (result.stdout, result.files, result.deleted) == ("new old in mine False\n", {}, ("c",))
    assert box.run("os.listdir()", snapshot=snapshot, snapshot_files=False).value == "['main.py']"
    assert box.run("cat a b", lang="bash", snapshot=snapshot).stdout == "ab"
    assert [*box.stream("print(n)", snapshot=snapshot)][-1].stdout == "c\n"


def test_saving_takes_nothing_from_what_the_next_cell_reports(box):
    with box.session() as session:
        session.run(
            "class Noisy:\n    def __reduce__(self):\n        print('saving')\n        open('late', 'w').close()\n        return int, ()\nnoisy = Noisy()"
        )
        session.snapshot()
        result = session.run("1 / 0")
        assert (result.stdout, [*result.files]) == ("", ["late"])
        assert '"<cell 2>"' in result.stderr


def test_cells_go_on_with_their_numbers_sources_and_future_imports(box):
    with box.session() as session:
        session.run("from __future__ import annotations\ndef share(n):\n    return 1 / n")
        with session.fork() as fork, fork.fork() as grandchild:
            stderr = grandchild.run("def f(x: Unknown): pass\nshare(0)").stderr
    assert '"<cell 2>", line 2' in stderr and "return 1 / n" in stderr


def test_the_interpreter_starts_as_the_sessions_did(box):
    with box.session() as session:
        first = session.run("hash('a')", env={"PYTHONHASHSEED": "7"})
        with session.fork() as fork:
            assert box.run("hash('a')", snapshot=fork.snapshot()).value == first.value


@pytest.mark.slow
def test_a_library_is_loaded_with_the_variables_that_the_session_had_set(box):
    threads = "threadpoolctl.threadpool_info()[0]['num_threads']"
    with box.session(limits=Limits(cpus=2)) as session:
        session.run("import os")
        assert (
            session.run(f"os.environ['OPENBLAS_NUM_THREADS'] = '1'\nimport numpy, threadpoolctl\n{threads}").value
            == "1"
        )
        result = box.run(threads, snapshot=session.snapshot())
    assert (result.value, result.stderr) == ("1", "")


def test_what_was_not_restored_is_told_once_however_many_copies_came_between(box):
    snapshot = snapshot_of(box, "lines = (line for line in 'ab')")
    with box.session(snapshot=snapshot) as session, session.fork() as fork:
        assert [*fork.snapshot().skipped] == ["lines"]
        for each in session, fork:
            assert [[*each.run("true", lang="bash").not_restored], [*each.run("1").not_restored]] == [["lines"], []]
        assert session.snapshot().skipped == {}


def test_a_session_with_no_cell_can_be_saved_and_forked(box):
    with box.session() as session, session.fork() as fork:
        assert box.run("1", snapshot=session.snapshot()).value == fork.run("1").value == "1"


def test_limits_are_the_snapshots_unless_others_are_given(box):
    room = "import os\nos.statvfs('/work').f_blocks // 256"
    snapshot = snapshot_of(box, "open('big', 'wb').write(bytes(2**21))", limits=Limits(work="3m", timeout=7))
    assert box.run(room, snapshot=snapshot).value == "3"
    assert box.run(room, snapshot=snapshot, limits=Limits(work="5m")).value == "5"
    assert box.run("while True: pass", snapshot=snapshot, timeout=0.05).status == "timeout"
    with pytest.raises(BadRequest, match="more than /work holds"):
        box.run("1", snapshot=snapshot, limits=Limits(work="1m"))
    with box.session(snapshot=snapshot) as session, session.fork(limits=Limits(work="6m")) as fork:
        assert (session.run(room).value, fork.run(room).value) == ("3", "6")


@pytest.mark.slow
def test_packages_come_along_and_those_of_pip_only_while_they_are_allowed(box, wheel):
    with Runner(config=changed(box.settings, packages=(str(wheel),)), pool=0) as runner:
        named = snapshot_of(runner, "import greeting", packages=[str(wheel)])
        with runner.session() as session:
            session.run("import greeting", install=["greeting"])
            with session.fork() as fork:
                added = fork.snapshot()
        assert runner.run("greeting.TEXT", snapshot=added).value == "'hello'"
    assert box.run("greeting.TEXT", snapshot=named).value == "'hello'"
    with pytest.raises(BadRequest, match="greeting"):
        box.run("greeting.TEXT", snapshot=added)


def test_another_subject_finds_no_such_snapshot(box):
    snapshot = snapshot_of(box, "secret = 1", subject="ana")
    for attempt in (
        lambda: box.run("secret", snapshot=snapshot),
        lambda: box.run("secret", snapshot=snapshot.id),
        lambda: box.session(snapshot=snapshot.id, subject="ben").run("secret"),
        lambda: box.snapshot(snapshot.id, subject="ben"),
    ):
        with pytest.raises(BadRequest, match="no snapshot"):
            attempt()
    assert ([each.id for each in box.snapshots(subject="ana")], box.snapshots()) == ([snapshot.id], [])
    with box.session(snapshot=snapshot, subject="ana") as session, pytest.raises(BadRequest, match="same subject"):
        session.fork(subject="ben")


@pytest.mark.parametrize("given", ["", 7, b"id", "../state", "0" * 32])
def test_what_names_no_snapshot_is_refused(box, given):
    with pytest.raises(BadRequest, match="snapshot"):
        box.run("1", snapshot=given)


def test_a_cell_is_told_that_it_cannot_load_one(box):
    with box.session() as session, pytest.raises(BadRequest, match=r"runner\.session"):
        session.run("1", snapshot="0" * 32)


def test_a_journal_tells_runs_from_different_snapshots_apart(box, tmp_path):
    for number in 1, 2:
        results = box.map(["x", "-x"], snapshot=snapshot_of(box, f"x = {number}"), journal=tmp_path / "journal")
        assert [result.value for result in results] == [f"{number}", f"-{number}"]


async def test_an_id_works_in_another_runner_for_runs_and_cells_that_come_together(box):
    snapshot = snapshot_of(box, f"{LARGE}\nn = 0", limits=Limits(work="9m"))
    async with AsyncRunner(config=box.settings, pool=0) as runner, runner.session(snapshot=snapshot.id) as session:
        runs = [runner.run("len(large)", snapshot=snapshot.id) for _ in range(2)]
        results = await asyncio.gather(*runs, *(session.run("n += 1\nn") for _ in range(2)))
    assert [result.value for result in results] == ["2097152", "2097152", "1", "2"]


async def test_large_forks_share_one_copy_until_the_next_cell_and_leave_nothing_stored(box):
    async with AsyncRunner(config=box.settings, pool=0) as runner:
        storage = await runner._local._storage.open()
        async with runner.session() as session:
            await session.run("x, large = 1, bytearray(5 * 2**20); open('f', 'wb').write(large)")
            forks = [*await asyncio.gather(session.fork(), session.fork()), await session.fork()]
            assert (len(await storage.listed("local")), await runner.snapshots()) == (1, [])
            forks.append((await asyncio.gather(session.run("x = 2"), session.fork()))[1])
        assert await storage.listed("local") == []
        values = [(await fork.run("x * (open('f', 'rb').read() == large)")).value for fork in forks]
        assert values == ["1", "1", "1", "2"]
        with pytest.raises(SessionEnded):
            await session.fork()


def test_programs_and_files_outside_work_are_named_and_left_as_they_are(box):
    with box.session() as session:
        session.run("echo 1 > /tmp/a.csv; sleep 99 & until grep -q ^sleep /proc/$!/cmdline; do :; done", lang="bash")
        assert [re.sub(r"\d+", "N", name) for name in session.snapshot().skipped] == ["/tmp/a.csv", "process N (sleep)"]
        assert session.run("cat /tmp/a.csv; grep -l ^sleep /proc/*/cmdline | wc -l", lang="bash").stdout == "1\n1\n"


@pytest.mark.slow
def test_a_small_fork_opens_no_database(tmp_path):
    settings_in(tmp_path)
    program = """
import sys, reachbox
with reachbox.Runner('native', pool=0) as runner, runner.session() as session:
    session.run('x = 1')
    print(session.fork().run('x').value, 'sqlalchemy' in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "1 False\n"


@pytest.mark.slow
def test_a_scripts_workers_have_the_snapshots_functions(box):
    snapshot = snapshot_of(box, "import multiprocessing\nk = 3\ndef times(x): return k * x")
    code = "with multiprocessing.get_context('spawn').Pool(1) as pool: print(pool.map(times, [2]))"
    assert box.run(code, snapshot=snapshot).stdout == "[6]\n"


@pytest.mark.slow
def test_files_named_like_modules_of_the_library_are_not_run(box):
    names = "json", "pickle", "mmap", "select", "operator", "typing", "binascii", "struct"
    snapshot = snapshot_of(box, f"x = 1\nfor name in {names}: open(name + '.py', 'w').write('raise SystemExit(9)')")
    with box.session(snapshot=snapshot) as session:
        assert box.run("x", snapshot=snapshot).value == session.run("x").value == "1"


def test_a_session_whose_work_is_full_can_go_on_from_its_snapshot(box):
    snapshot = snapshot_of(box, "open('full', 'wb').write(bytes(2**20))", limits=Limits(work="1m"))
    with box.session(snapshot=snapshot) as session:
        assert "No space left" in session.run("1", files={"more": "x"}).stderr
        assert session.run("import os; os.remove('full')").deleted == ("full",)
