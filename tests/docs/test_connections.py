"""The example of each connection type."""

import tomllib
from base64 import b64encode

import pytest
import standardwebhooks

from reachbox import Caller, Reach
from tests.adapters.rigs import declare, outcome, refusal, sql_database  # noqa: F401
from tests.docs.pages import block
from tests.support.calls import ANA, BOSS, read_tool, schema

PAGE = "docs/adapters.md"
HOSTILE = ["'; DROP TABLE books; --", "\\' OR 1=1 #", "%s %(x)s :a ?", "红楼梦 🙂", '"', "\\"]
KEY = b"0123456789abcdef01234567"
WHSEC = f"whsec_{b64encode(KEY).decode()}"


async def test_sql(sql_database, project, open_reach, monkeypatch):  # noqa: F811
    sql_database.run(
        "CREATE TABLE books (id INT PRIMARY KEY, title VARCHAR(99), author VARCHAR(99), price DECIMAL(30, 10))",
        "INSERT INTO books VALUES (1, 'A', 'ana', 0.1), (2, 'B', 'bo', 2), (3, 'C', 'cy', 0)",
    )
    monkeypatch.setenv("DB_URL", sql_database.url)
    (project.tools / "books.yaml").write_text(block(PAGE, "yaml", "SQL"))
    reach, reader = await open_reach(), Caller("ana", {"books:read"})
    for authors, titles in ((["bo", "ana", *HOSTILE], ["A", "B"]), ([], [])):
        reply = await reach.call("query_books", {"authors": authors}, reader)
        assert [row["title"] for row in reply.data["items"]] == titles


def test_mcp(project, monkeypatch):
    monkeypatch.setenv("WIKI_TOKEN", "a token")
    (project.tools / "wiki.yaml").write_text(block(PAGE, "yaml", "MCP"))
    assert set(Reach.load(project.config).registry.catalogue.connections) == {"wiki.pages", "wiki.edits"}


async def test_python(project, open_reach):
    (project.tools / "holidays.py").write_text(block(PAGE, "python", "Python"))
    (project.tools / "calendar.yaml").write_text(block(PAGE, "yaml", "Python"))
    reach = await open_reach()
    day = {"description": "The day to look up", "format": "date", "type": "string"}
    assert reach.registry.catalogue.tools["check_holiday"].params["properties"] == {"day": day}
    assert (await reach.call("check_holiday", {"day": "2027-01-01"}, ANA)).data is True
    assert (await reach.call("check_holiday", {"day": "2027-01-02"}, ANA)).data is False
    for args in ({"day": "soon"}, {}, {"day": "2027-01-01", "state": []}):
        assert outcome(await reach.call("check_holiday", args, ANA)) == ("failed", "INVALID_ARGS")


def test_grpc(project, monkeypatch):
    monkeypatch.setenv("DEPOT_TOKEN", "a token")
    (project.tools / "stock.yaml").write_text(block(PAGE, "yaml", "gRPC"))
    assert "query_stock" in Reach.load(project.config).registry.catalogue.tools


def test_agent(project, monkeypatch):
    monkeypatch.setenv("FINANCE_KEY", "rbx_key")
    (project.tools / "finance.yaml").write_text(block(PAGE, "yaml", "Agent"))
    assert "ask_finance" in Reach.load(project.config).registry.catalogue.tools


async def test_a_consumer_gets_the_manuals_message_with_its_key_and_trace(redis_url, project, open_reach, monkeypatch):
    kombu = pytest.importorskip("kombu")
    monkeypatch.setenv("BROKER_URL", redis_url)
    (project.tools / "exports.yaml").write_text(block(PAGE, "yaml", "Queue"))
    reach = await open_reach()
    waiting = await reach.call("start_export", {}, Caller("ana", {"exports:start"}))
    reply = await reach.desk.approve(waiting.data["approval_id"], BOSS)
    sent_key = (await reach.ledger.get(reply.key)).sent_key
    assert reply.data == {"id": sent_key, "queue": "exports"}
    with kombu.Connection(redis_url) as broker, broker.SimpleQueue("exports") as queue:
        message = queue.get_nowait()
        message.ack()
        assert (message.payload, message.properties["message_id"]) == ({}, sent_key)
        assert message.headers["x-trace-id"] == reply.trace_id


@pytest.mark.parametrize("secret", [WHSEC, KEY.decode()])
async def test_a_standard_library_verifies_the_manuals_event(upstream, project, open_reach, monkeypatch, secret):
    monkeypatch.setenv("HOOK_URL", f"{upstream.url}/hooks/crm/")
    monkeypatch.setenv("HOOK_SECRET", secret)
    (project.tools / "hooks.yaml").write_text(block(PAGE, "yaml", "Webhook"))
    reply = await (await open_reach()).call("announce_refund", {"order_id": "单1"}, Caller("ana", {"crm:notify"}))
    (seen,) = upstream.seen
    event = standardwebhooks.Webhook(WHSEC).verify(seen.body, seen.headers)
    assert event == {"type": "order.refunded", "data": {"order_id": "单1"}}
    sent_key = seen.headers["webhook-id"]
    assert (seen.target, sent_key.replace("-", "")) == ("/hooks/crm/", reply.key)
    assert reply.data == {"id": sent_key, "answer": {"ok": True}}
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(WHSEC).verify(seen.body.replace(b"1", b"2"), seen.headers)


async def test_another_package_adds_an_adapter_by_entry_point(project, open_reach, tmp_path, monkeypatch):
    points = tomllib.loads(block(PAGE, "toml", "Your own"))["project"]["entry-points"]["reachbox.adapters"]
    points |= {"broken": "shouting:Absent", "odd": "json:loads", "sql": "shouting:ShoutAdapter"}
    (record := tmp_path / "site" / "shouting-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: shouting\nVersion: 1\n")
    listed = "".join(f"{name} = {value}\n" for name, value in points.items())
    (record / "entry_points.txt").write_text(f"[reachbox.adapters]\n{listed}")
    (record.parent / "shouting.py").write_text(block(PAGE, "python", "Your own"))
    monkeypatch.syspath_prepend(record.parent)

    declare(project, {"type": "shout"}, read_tool("shout", request={}, params_schema=schema("text")))
    assert (await (await open_reach()).call("shout", {"text": "hi"}, ANA)).data == "HI"
    for kind, said in {"broken": "cannot load", "odd": "subclass", "sql": "url", "shuot": "shout, sql"}.items():
        declare(project, {"type": kind})
        assert said in refusal(project)
