import random

import pytest

from tests.adapters.rigs import declare, make_database, outcome, refusal
from tests.support.calls import ANA, read_tool, schema, write_tool

HOSTILE = ["'; DROP TABLE books; --", "\\' OR 1=1 #", "%s %(x)s :a ?", "红楼梦 🙂", '"', "\\"]
ENDLESS = ", ".join(f"books b{n}" for n in range(25))


def read(name, sql, params=None, **keys):
    return read_tool(name, request={"sql": sql, **keys.pop("request", {})}, params_schema=params or schema(), **keys)


def write(name, sql, params=None, **keys):
    return write_tool(name, request={"sql": sql, **keys.pop("request", {})}, params_schema=params or schema(), **keys)


@pytest.fixture
def books(sql_database, project, open_reach):
    sql_database.run(
        "CREATE TABLE books (id INT PRIMARY KEY, title VARCHAR(99), author VARCHAR(99), price DECIMAL(30, 10))",
        "INSERT INTO books VALUES (1, 'A', 'ana', 0.1), (2, 'B', 'bo', 2), (3, 'C', 'cy', 0)",
    )

    async def opened(*tools):
        declare(project, {"type": "sql", "url": sql_database.url}, *tools)
        return await open_reach()

    return opened


async def test_an_empty_list_excludes_nothing(books):
    reach = await books(read("others", "SELECT id FROM books WHERE author not in :a", schema(a={})))
    for args, total in (({"a": []}, 3), ({}, 3), ({"a": ["bo"]}, 2)):
        assert (await reach.call("others", args, ANA)).data["total"] == total


async def test_any_text_stays_one_value(books):
    sql = "SELECT title FROM books WHERE title = :t AND title NOT LIKE '12:30%'"
    reach = await books(
        write("add", "INSERT INTO books (id, title) VALUES (:id, :t)", schema("t", id={})),
        read("get", sql, schema("t")),
    )
    rng = random.Random(5)
    texts = {*HOSTILE, *("".join(rng.choices(HOSTILE, k=3)) for _ in range(8))}
    for number, text in enumerate(texts, 10):
        assert (await reach.call("add", {"id": number, "t": text}, ANA)).data == {"rows_affected": 1}
        assert (await reach.call("get", {"t": text}, ANA)).data["items"] == [{"title": text}]
    assert outcome(await reach.call("add", {"id": 10**30, "t": "x"}, ANA)) == ("failed", "INVALID_ARGS")


@pytest.mark.parametrize("sql_database", ["postgresql", "mariadb"], indirect=True)
async def test_decimals_stay_exact(books):
    reach = await books(
        write("set", "UPDATE books SET price = :p WHERE id = 2", schema("p")),
        write("raise", "UPDATE books SET price = price + :by WHERE id < 3", schema(by={})),
        read("prices", "SELECT price, CAST('2027-01-02' AS DATE) AS d FROM books ORDER BY id"),
    )
    await reach.call("set", {"p": "12345678901234567890.0000000001"}, ANA)
    await reach.call("raise", {"by": 0.2}, ANA)
    rows = (await reach.call("prices", {}, ANA)).data["items"]
    assert [row["price"] for row in rows] == ["0.3000000000", "12345678901234567890.2000000001", "0.0000000000"]
    assert rows[0]["d"] == "2027-01-02"


async def test_the_database_itself_refuses_a_write_on_a_read_connection(books, sql_database):
    statements = {"plain": "DELETE FROM books"}
    if sql_database.kind == "postgresql":
        sql_database.run("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM books RETURNING 1'")
        statements["hidden"] = "SELECT wipe()"
    reach = await books(*(read(name, sql) for name, sql in statements.items()))
    for name in statements:
        assert outcome(reply := await reach.call(name, {}, ANA)) == ("failed", "UPSTREAM_ERROR")
    assert "read-only" in reply.error.message
    assert sql_database.run("SELECT count(*) FROM books") == [(3,)]


async def test_rows_are_capped_and_never_silently_dropped(books, sql_database):
    reach = await books(
        read("three", "SELECT id FROM books", request={"max_rows": 3}),
        read("two", f"SELECT b0.id FROM {ENDLESS}", request={"max_rows": 2}),
        read("one", "SELECT title FROM books WHERE id >= :id", schema(id={}), request={"one": True}),
        read("twins", "SELECT id, title AS id FROM books"),
        read("typo", "SELECT titel FROM books"),
        write("wipe", "DELETE FROM books RETURNING id", request={"max_rows": 2}),
    )
    for name in ("two", "wipe"):
        assert outcome(await reach.call(name, {}, ANA)) == ("failed", "RESULT_TOO_LARGE")
    assert (await reach.call("three", {}, ANA)).data["total"] == 3
    assert (await reach.call("one", {"id": 3}, ANA)).data == {"title": "C"}
    assert outcome(await reach.call("one", {"id": 4}, ANA)) == ("failed", "NOT_FOUND")
    assert outcome(await reach.call("one", {"id": 2}, ANA)) == ("failed", "RESULT_TOO_LARGE")
    assert "one name" in (await reach.call("twins", {}, ANA)).error.message
    assert "titel" not in (await reach.call("typo", {}, ANA)).error.message
    assert "titel" in (await reach.alerts.recent())[0].message


async def test_the_database_stops_a_slow_statement(books, sql_database):
    slow = f"SELECT sum(b0.id + b24.id) AS n FROM {ENDLESS}"
    slow = {"postgresql": "SELECT 9 FROM pg_sleep(60)"}.get(sql_database.kind, slow)
    reach = await books(
        read("slow", slow, timeout_s=0.6),
        write("slow_add", f"INSERT INTO books (id) {slow}", timeout_s=0.6),
        read("count", "SELECT count(*) AS n FROM books", request={"one": True}),
    )
    for name in ("slow", "slow_add"):
        reply = await reach.call(name, {}, ANA)
        assert outcome(reply) == ("failed", "UPSTREAM_TIMEOUT")
        assert "the database stopped" in reply.error.message
    assert (await reach.call("count", {}, ANA)).data == {"n": 3}


def batch_tool(table):
    params = schema("who", rows={"type": "array", "items": {"type": "object", "properties": {"id": {}}}})
    sql = f"INSERT INTO {table} (id, author) VALUES (:id, :who)"
    return write("add", sql, params, request={"each": "rows"}, bind={"who": "subject"})


async def test_a_batch_is_all_or_none_and_keeps_bound_values(books, sql_database):
    reach = await books(batch_tool("books"))
    assert outcome(await reach.call("add", {"rows": [{"id": 7}, {"id": 1}]}, ANA)) == ("failed", "CONFLICT")
    assert (await reach.call("add", {"rows": []}, ANA)).data == {"rows_affected": 0}
    assert (await reach.call("add", {"rows": [{"id": 8}, {"id": 9, "who": "bo"}]}, ANA)).data == {"rows_affected": 2}
    assert sql_database.run("SELECT id, author FROM books WHERE id > 3 ORDER BY id") == [(8, "ana"), (9, "ana")]


async def test_a_table_that_cannot_roll_back_makes_a_failure_unknown(request, tmp_path, project, open_reach):
    database = make_database("mariadb", request, tmp_path)
    database.run("CREATE TABLE old (id INT PRIMARY KEY, author TEXT) ENGINE=MyISAM")
    declare(project, {"type": "sql", "url": database.url}, batch_tool("old"))
    reply = await (await open_reach()).call("add", {"rows": [{"id": 1}, {"id": 1}]}, ANA)
    assert (reply.status, database.run("SELECT id FROM old")) == ("unknown", [(1,)])


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELECT * FROM t WHERE a = {a}", "write :name"),
        ("SELECT * FROM t WHERE a = '{a}'", "write :name"),
        ("SELECT * FROM t WHERE a LIKE '%:a%'", "inside quotes"),
        ("SELECT 'it\\'s', ' :a '", "doubling"),
        ("SELECT 1 -- not :a", "inside quotes or a comment"),
        ("SELECT 1 # not :a", "inside quotes or a comment"),
        ("SELECT 1; COMMIT; DELETE FROM t", "one statement"),
        ("DROP TABLE t", "one statement"),
        ("SELECT :a::int", "CAST"),
        ("SELECT :b", "'b' is not a property"),
    ],
)
def test_a_statement_that_is_not_plainly_bound_is_refused(project, sql, said):
    declare(project, {"type": "sql", "url": "mariadb://u@127.0.0.1/d"}, read("get", sql, schema("a")))
    assert said in refusal(project)


@pytest.mark.parametrize("url", ["oracle://u:hunter22@h/d", "hunter22", "sqlite://"])
def test_a_wrong_url_is_refused_without_being_shown(project, url):
    declare(project, {"type": "sql", "url": url})
    assert "must look like" in refusal(project)
    assert "hunter22" not in refusal(project)


async def test_a_write_that_finds_no_row_has_not_succeeded(books, sql_database):
    update, by_id = "UPDATE books SET title = 'A' WHERE id = :id", schema(id={})
    rows = schema(rows={"type": "array", "items": {"type": "object", "properties": {"id": {}}}})
    reach = await books(
        write("set", update, by_id),
        write("try", update, by_id, request={"allow_no_rows": True}),
        write("all", update, rows, request={"each": "rows"}),
        write("copy", "INSERT INTO books (id) SELECT id + 10 FROM books WHERE id = :id", by_id),
        write("drop", "DELETE FROM books WHERE id IN (SELECT :id)", by_id),
    )
    for name in ("set", "copy"):
        assert outcome(await reach.call(name, {"id": 9}, ANA)) == ("failed", "NOT_FOUND")
    for name in ("try", "drop"):
        assert (await reach.call(name, {"id": 9}, ANA)).notes == ("The statement changed no row.",)
    assert "item 2 of rows" in (await reach.call("all", {"rows": [{"id": 2}, {"id": 9}]}, ANA)).error.message
    assert sql_database.run("SELECT title FROM books WHERE id = 2") == [("B",)]
    assert (await reach.call("all", {"rows": [{"id": 1}, {"id": 2}]}, ANA)).data == {"rows_affected": 2}
    sql_database.run("INSERT INTO books (id) VALUES (9)")
    assert (await reach.call("set", {"id": 9}, ANA)).data == {"rows_affected": 1}


@pytest.mark.parametrize("sql_database", ["sqlite", "postgresql"], indirect=True)
async def test_rows_count_however_a_statement_is_written(books):
    update = "UPDATE books SET title = 'Z' WHERE id = :id"
    statements = {"with": f"WITH one AS (SELECT 1) {update}", "back": f"{update} RETURNING id"}
    keep = write("keep", "INSERT INTO books (id) SELECT 1 WHERE true ON CONFLICT DO NOTHING")
    reach = await books(keep, *(write(name, sql, schema(id={})) for name, sql in statements.items()))
    for name in statements:
        assert [(await reach.call(name, {"id": id}, ANA)).status for id in (1, 9)] == ["succeeded", "failed"]
    assert (await reach.call("keep", {}, ANA)).status == "succeeded"


@pytest.mark.parametrize("sql_database", ["sqlite", "postgresql"], indirect=True)
async def test_a_commit_that_is_refused_leaves_nothing_for_the_next_call(books, sql_database):
    sql_database.run("CREATE TABLE loans (book INT REFERENCES books (id) DEFERRABLE INITIALLY DEFERRED)")
    reach = await books(write("lend", "INSERT INTO loans VALUES (:id)", schema(id={})))
    assert outcome(await reach.call("lend", {"id": 9}, ANA)) == ("failed", "CONFLICT")
    assert outcome(await reach.call("lend", {"id": 1}, ANA)) == ("succeeded", None)
    assert sql_database.run("SELECT book FROM loans") == [(1,)]


@pytest.mark.parametrize("sql_database", ["postgresql"], indirect=True)
async def test_a_float_that_json_lacks_is_not_null(books):
    reach = await books(read("odd", "SELECT 'NaN'::float AS a, ARRAY['-Infinity'::float] AS b", request={"one": True}))
    assert (await reach.call("odd", {}, ANA)).data == {"a": "NaN", "b": ["-Infinity"]}


@pytest.mark.parametrize("sql_database", ["mariadb"], indirect=True)
async def test_a_value_that_the_database_changed_is_said(books):
    reach = await books(write("add", "INSERT IGNORE INTO books (id, title) VALUES (9, :t)", schema("t")))
    assert "cut" in (await reach.call("add", {"t": "x" * 200}, ANA)).notes[0]


@pytest.mark.parametrize("sql_database", ["postgresql"], indirect=True)
async def test_a_commit_whose_end_the_database_does_not_know_is_unknown(books, sql_database):
    """A deferred trigger stands in for a cluster, by raising the error that one gives."""
    sql_database.run(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE USING ERRCODE = new.title; END'",
        "CREATE CONSTRAINT TRIGGER late AFTER INSERT ON books INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()",
    )
    reach = await books(write("add", "INSERT INTO books (id, title) VALUES (9, :code)", schema("code")))
    states = [(await reach.call("add", {"code": code}, ANA)).status for code in ("P0001", "40003")]
    assert states == ["failed", "unknown"]
