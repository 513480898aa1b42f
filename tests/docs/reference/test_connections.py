"""The example and the keys of each connection type."""

from base64 import b64encode
from urllib.parse import parse_qsl

import pytest
import standardwebhooks
import yaml

from reachbox import Caller, Reach
from reachbox.adapters import KINDS, find_adapter
from reachbox.adapters.http.spec import Paging
from reachbox.calls.spec import ConnectionSpec
from tests.adapters.rigs import declare, outcome, refusal, sql_database  # noqa: F401
from tests.docs.pages import block, keys, rows, spans
from tests.docs.reference.tables import assert_describes
from tests.support.calls import ANA, BOSS, read_tool, schema, write_tool

PAGE = "docs/reference/connections.md"
HOSTILE = ["'; DROP TABLE books; --", "\\' OR 1=1 #", "%s %(x)s :a ?", "红楼梦 🙂", '"', "\\"]
HEADINGS = {name.lower(): name for name in ("HTTP", "SQL", "MCP", "gRPC", "Queue", "Webhook", "Python", "Agent")}
KEY = b"0123456789abcdef01234567"
WHSEC = f"whsec_{b64encode(KEY).decode()}"


@pytest.mark.parametrize("kind", KINDS)
def test_a_type_has_the_keys_and_abilities_that_are_listed(kind):
    adapter, heading = find_adapter(kind), HEADINGS[kind]
    parent = find_adapter("http").Connection if kind in ("webhook", "agent") else ConnectionSpec
    assert_describes(adapter.Connection, PAGE, heading, first="Connection key", inherited=parent.model_fields)
    assert_describes(adapter.Request, PAGE, heading, first="Request key")
    (row,) = (row for row in rows(PAGE, first="Type") if "Abilities" in row and spans(row["Type"]) == [kind])
    assert row["Abilities"] == ", ".join(name for name, able in vars(adapter.abilities).items() if able)
    assert kind in keys(PAGE, "Health checks")


def test_every_key_of_paging_is_listed():
    assert_describes(Paging, PAGE, "Paging", first="Paging key")


async def test_the_first_example(project, upstream, open_reach):
    (project.tools / "weather.yaml").write_text(
        block(PAGE, "yaml").replace("https://weather.example.com", upstream.url)
    )
    await (await open_reach()).call("query_forecast", {"city": "Oslo", "days": 3}, Caller("ana", {"weather:read"}))
    assert [(seen.method, seen.target) for seen in upstream.seen] == [("GET", "/v1/forecast/Oslo?days=3")]


async def test_the_multipart_request(project, upstream, open_reach):
    params = schema("id", sizes={}, theme={}, photo={}, caption={})
    project.declare(upstream.url, write_tool(params_schema=params, **yaml.safe_load(block(PAGE, "yaml", "Bodies"))))
    args = {"id": "7", "sizes": ["s", "m"], "theme": "dark", "photo": "aG\nk=", "caption": "Hello"}
    assert (await (await open_reach(toolsets=())).call("put_thing", args, ANA)).status == "succeeded"
    [seen] = upstream.seen
    assert (seen.target, seen.headers["cookie"]) == ("/albums/7/photos?sizes=s,m", "theme=dark")
    assert b'name="photo"; filename="photo"\r\nContent-Type: image/png\r\n\r\nhi\r\n' in seen.body
    assert b'name="caption"\r\n\r\nHello\r\n' in seen.body


async def test_each_style_is_spelt_as_shown(project, upstream, open_reach):
    styles = {style: row for style, row in keys(PAGE, "Styles").items() if style != "json"}
    requests = {style: {"path": "/", "styles": {"c": style}} for style in styles}
    project.declare(upstream.url, *(read_tool(s, params_schema=schema(c={}), request=r) for s, r in requests.items()))
    reach = await open_reach()
    for style, row in styles.items():
        for title in list(row)[1:3]:
            await reach.call(style, {"c": yaml.safe_load(spans(title)[1])}, ANA)
            assert upstream.seen.pop().query == parse_qsl(spans(row[title])[0]), style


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
    sent_key = (await reach.desk.entry(reply.key, BOSS)).sent_key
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
