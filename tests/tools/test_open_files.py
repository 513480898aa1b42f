"""A session holds a file open while the workspace's version of it changes."""

import sqlite3

import pytest

from tests.tools.conftest import on_both, shared_loop

KILLED = "\nimport os; os.system('cat /dev/zero > /tmp/full; true')"  # as after a timeout, nothing is saved
CLEAR = "import os; os.remove('/tmp/full')\n"


@pytest.fixture
def cell(agent):
    return lambda code, **more: agent.python(code, session="s", **more)


async def test_a_log_goes_on_after_a_timeout_and_after_an_edit(configured):
    agent = await configured(sandbox={"limits": {"timeout": 1}})
    await agent.python("log = open('log', 'a'); print(1, file=log)", session="s")
    assert (await agent.python("print(2, file=log)\nwhile True: pass", session="s"))["status"] == "timeout"
    await agent.python("print(3, file=log)", session="s")
    assert await agent.files() == {"log": b"1\n3\n"}
    await agent.ok("edit_file", path="log", old="1", new="one")
    assert (await agent.python("print(4, file=log)", session="s"))["stderr"] == ""
    assert await agent.files() == {"log": b"one\n3\n4\n"}


@shared_loop
@on_both
@pytest.mark.parametrize("change", ["echo theirs > a", "rm a", "rm a; mkdir a; touch a/b"])
async def test_a_write_to_a_replaced_file_fails_aloud_until_it_is_opened_again(agent, cell, change):
    await cell("file = open('a', 'w'); file.write('mine')")
    await agent.ok("run_shell", command=change)
    theirs = await agent.files()
    idle = await cell("1")
    assert (idle["status"], "old version of 'a'" in idle["stderr"]) == ("ok", True)
    for _ in range(2):
        lost = await cell("file.write('more')")
        assert (lost["status"], lost["exit_code"], lost["state_kept"]) == ("error", 1, True)
        assert "had 'a' open" in lost["stderr"]
    again = await cell("file.close(); open('c', 'w').write('new')", end_session=True)
    assert (again["stderr"], await agent.files()) == ("", theirs | {"c": b"new"})


@shared_loop
@pytest.mark.parametrize("mode", ["delete", "wal"])
@pytest.mark.parametrize("upset", ["unsaved cell", "another call"])
async def test_a_row_of_a_cell_that_ends_ok_is_in_the_database(agent, cell, tmp_path, mode, upset):
    connect = "import sqlite3; db = sqlite3.connect('a.db', isolation_level=None)\n"
    insert = "db.execute('insert into t values ({})');".format
    await cell(f"{connect}db.executescript('pragma journal_mode={mode}; create table t(n)'); {insert(1)}")
    if upset == "another call":
        await agent.python(f"{connect}{insert(2)}db.close()")
    else:
        assert (await cell(insert(2) + KILLED))["files"] == []
    assert (await cell(CLEAR * (upset != "another call") + insert(3)))["status"] == "error"
    await cell("db.close()")
    assert (await cell(connect + insert(4), end_session=True))["status"] == "ok"
    for name, data in (await agent.files()).items():
        (tmp_path / name).write_bytes(data)
    db = sqlite3.connect(tmp_path / "a.db")
    assert [n for (n,) in db.execute("select n from t")] == ([1, 2, 4] if upset == "another call" else [1, 4])
    db.close()


@shared_loop
@pytest.mark.parametrize("theirs", ["a.duckdb", "a.duckdb.wal"])
async def test_a_journal_is_not_saved_beside_a_database_that_it_was_not_written_for(agent, cell, theirs):
    """Does with its files what DuckDB does, which the sandbox has only as an added package."""
    await cell("db = open('a.duckdb', 'w+b')")
    await agent.put({theirs: b"\0theirs"})
    before = await agent.files()
    assert (await cell("open('a.duckdb.wal', 'ab').write(b'mine')", end_session=True))["status"] == "error"
    assert await agent.files() == before
