"""What cannot be carried is named, and the rest survives."""

import pytest

UNCARRIED = """
import multiprocessing, os, socket, sqlite3, tempfile, threading
def wait(): threading.Event().wait()
connection = sqlite3.connect(":memory:"); cursor = connection.cursor()
numbers = (n for n in range(3)); texts = map(str, numbers)
lock, file, sock, folder = threading.Lock(), open("a.txt", "w"), socket.socket(), tempfile.TemporaryDirectory(dir=".")
pipe = multiprocessing.Pipe()
thread = threading.Thread(target=wait, daemon=True); thread.start()
threading.Thread(target=wait, name="unnamed", daemon=True).start()
config = {"rows": [1], "connection": connection}; alias = config; rows = config["rows"]; same_rows = rows
def query(): return connection.execute("select 1").fetchall()
def bound(connection=connection): pass
deep = []
for _ in range(30_000): deep = [deep]
class Reduces:
    def __init__(self, how): self.how = how
    def __reduce__(self): return self.how()
raises, exits = Reduces(lambda: 1 / 0), Reduces(lambda: exit(3))
unloadable, crashes = Reduces(lambda: (int, ("x",))), Reduces(lambda: (os._exit, (1,)))
holder = [unloadable]
class Reconnects:
    def __getstate__(self): return 1
    def __setstate__(self, state): self.cursor = connection.cursor()
depends = Reconnects()
"""
WHY = {
    "connection": "is of type sqlite3.Connection",
    "cursor": "sqlite3.Cursor",
    "numbers": "generator",
    "texts": "holds an object of type generator",
    "lock": "lock",
    "folder": "its folder stays",
    **dict.fromkeys(("file", "sock", "pipe"), "it is open"),
    **dict.fromkeys(("thread", "thread unnamed"), "it runs in this container"),
    **dict.fromkeys(("config", "alias", "bound"), "holds an object of type sqlite3.Connection"),
    **dict.fromkeys(("unloadable", "holder"), "loading it again fails with ValueError"),
    "deep": "nested too deeply",
    "raises": "ZeroDivisionError",
    "exits": "SystemExit",
    "crashes": "ended the interpreter",
    "depends": "'connection' is not defined",
}


def snapshot_of(runner, code):
    with runner.session() as session:
        assert (result := session.run(code)).exit_code == 0, result.stderr
        return session.snapshot()


def test_each_is_named_with_its_cause(sandbox):
    snapshot = snapshot_of(sandbox, UNCARRIED)
    assert snapshot.skipped.keys() == WHY.keys()
    assert {name: why for name, why in snapshot.skipped.items() if WHY[name] not in why} == {}
    code = f"print(globals().keys() & {set(WHY)}, rows is same_rows)\nconnection = sqlite3.connect(':memory:')\nprint(query())"
    assert sandbox.run(code, snapshot=snapshot).stdout == "set() True\n[(1,)]\n"


def test_a_module_that_holds_a_connection_is_imported_again(sandbox):
    module = "import sqlite3\nconnection = sqlite3.connect(':memory:')\nclass Row: pass"
    snapshot = snapshot_of(sandbox, f"open('db.py', 'w').write({module!r})\nimport db\nrow = db.Row()")
    assert [*snapshot.skipped] == ["db.connection"]
    assert "db is imported again" in snapshot.skipped["db.connection"]
    code = "print(isinstance(row, db.Row), db.connection.execute('select 1').fetchall())"
    assert sandbox.run(code, snapshot=snapshot).stdout == "True [(1,)]\n"


@pytest.mark.slow
def test_tables_of_duckdbs_default_connection_are_named(sandbox):
    with sandbox.session() as session:
        session.run("import duckdb; duckdb.execute('select 42')")
        assert session.snapshot().skipped == {}
        assert (
            session.run("print(duckdb.fetchall()); duckdb.sql('create table sales as select 1')").stdout == "[(42,)]\n"
        )
        assert "sales" in session.snapshot().skipped["duckdb's default connection"]


@pytest.mark.slow
def test_what_polars_would_bring_back_changed_is_named(sandbox):
    code = "import polars as pl; pl.set_random_seed(1)\nplain = pl.col('a'); mapped = plain.map_batches(lambda a: a * rate)"
    assert [*snapshot_of(sandbox, code).skipped] == ["mapped", "polars' random state"]


def test_saving_changes_nothing_in_the_session(sandbox):
    first = """
import gc, os, sys, warnings, weakref
gc.disable(); sys.setrecursionlimit(200); warnings.simplefilter("error"); loads = []
class Log:
    def __getstate__(self): return 1
    def __setstate__(self, state): loads.append(1); open("log.txt", "w").close()
log, numbers, memory = Log(), (n for n in range(2)), bytearray(100_000)
os.system("echo kept > log.txt")
before = os.listdir("/proc/self/fd"), [*warnings.filters]
"""
    second = """
print(before == (os.listdir("/proc/self/fd"), warnings.filters), gc.isenabled(), sys.getrecursionlimit(), loads, [*numbers])
watched = weakref.ref(log); del log; memory.clear()
print(watched(), os.path.getsize("log.txt"), [name for name in os.listdir("/proc") if name.isdigit() and int(name) > os.getpid()])
"""
    with sandbox.session() as session:
        assert session.run(first).exit_code == 0
        assert [*session.snapshot().skipped] == ["numbers"]
        result = session.run(second)
    assert (result.stdout, result.stderr) == ("True False 200 [] [0, 1]\nNone 5 []\n", "")
