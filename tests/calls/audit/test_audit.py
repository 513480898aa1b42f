import time

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from sqlalchemy import event

from reachbox import Caller
from reachbox.calls.audit import spans
from reachbox.redaction.redactor import Redactor
from tests.support.calls import ANA, read_tool, schema, write_tool


async def test_one_trace_joins_every_hop(database, project, upstream, open_reach):
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    caller = Caller("app", {"use", "act-as"}).acting_as("ana")
    reply = await reach.call("put_thing", {"n": "\0"}, caller, reason="why", trace_id="t-9", conversation_id="c-1")
    [record] = await (await open_reach()).audit.search(trace_id="t-9")
    assert [record] == await reach.audit.search(conversation_id="c-1")
    assert (record.subject, record.actor, record.key) == ("ana", "app", reply.key)
    assert [hop["hop"] for hop in record.hops] == [
        "intent",
        "arguments",
        "key",
        "request",
        "response",
        "result",
        "reply",
    ]
    assert record.hops[0]["detail"] == {"tool": "put_thing", "args": {"n": "\0"}, "reason": "why"}
    assert upstream.seen[0].headers["x-trace-id"] == "t-9"
    assert upstream.seen[0].headers["traceparent"].split("-")[2] == record.span_id


async def test_a_tenth_of_reads_and_all_errors_are_kept_and_all_are_counted(project, upstream, open_reach):
    project.declare(upstream.url, read_tool())
    reach = await open_reach()
    for n in range(300):
        await reach.call("get_thing", {}, ANA, trace_id=f"trace-{n}")
    for _ in range(5):
        await reach.call("get_nothing", {}, ANA)
    assert 15 <= len(await reach.audit.search(status="succeeded")) <= 45
    assert len(await reach.audit.search(status="failed")) == 5
    assert reach.audit.counts == {("get_thing", "succeeded", ""): 300, ("", "failed", "TOOL_NOT_FOUND"): 5}


async def test_reads_do_not_each_touch_the_database(project, upstream, open_reach):
    project.declare(upstream.url, read_tool())
    reach, transactions = await open_reach(), []
    token = await reach.keys.create("ana", ["use"])
    event.listen(reach.store.engine, "begin", transactions.append)
    began = time.monotonic()
    for _ in range(300):
        assert (await reach.call("get_thing", {}, await reach.keys.authenticate(token))).status == "succeeded"
    assert len(transactions) < 15 + 15 * (time.monotonic() - began)  # upkeep goes by time, however many call


async def test_nothing_planted_is_written(project, upstream, open_reach, monkeypatch, caplog):
    planted = ["s3cr3t-of-ours", "13812345678", "110101199003071234", "sk-abcdefghijklmnop1234", "DE89 3704", "pa55"]
    monkeypatch.setenv("TOKEN", planted[0])
    tool = write_tool(
        params_schema=schema("iban", "password", n={}), redact=["iban"], request={"method": "PUT", "path": "/{iban}"}
    )
    project.declare(upstream.url, tool, headers={"X-Auth": "${env:TOKEN}"})
    reach, prose = await open_reach(), "见".join(planted[:5])
    upstream.answer({"echo": prose, "rows": [{"phone": int(planted[1])}]})
    upstream.answer({"message": prose}, 400)
    for n in (prose, 2):
        reply = await reach.call("put_thing", {"iban": planted[4], "password": planted[5], "n": n}, ANA, reason=prose)
        assert planted[0] not in str(reply)
    written = str(await reach.audit.search()) + caplog.text
    assert [each for each in planted if each in written] == []
    assert "138****5678" in written


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("电话13812345678，", "电话138****5678，"),
        ("+44 20 7946 0958", "+44*********0958"),
        ("call (415) 555-0132.", "call (41*******0132."),
        ("身份证11010119900307123X", "身份证**************123X"),
        ("ssn 123-45-6789", "ssn *******6789"),
        ("Bearer abc.def-12345", "[redacted]"),
        ('{"api_key": "a b"} token=abc&x=1', '{"api_key": [redacted]} token=[redacted]&x=1'),
        ("postgresql://me:pw@db/x", "postgresql://[redacted]@db/x"),
        ("A1 at 1767225600, 2026-01-01T01:00:00+08:00, ab13812345678c", None),
    ],
)
def test_redaction(text, safe):
    assert Redactor().text(text) == (safe or text)


def test_a_summary_is_small_and_a_cut_never_leaves_half_a_token():
    rows = [{f"f{n}": "x" * 290 + " sk-abcdefghijklmnop1234" * 999 for n in range(100)}] * 1000
    summary = str(Redactor().summary(rows))
    assert len(summary) < 50_000
    assert "sk-" not in summary


async def test_spans_follow_the_execute_tool_convention(project, upstream, open_reach, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(spans, "_tracer", provider.get_tracer("test"))
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    first, _ = [await reach.call("put_thing", {}, ANA) for _ in range(2)]
    sent, replay = exporter.get_finished_spans()
    assert upstream.seen[0].headers["traceparent"] == f"00-{first.trace_id}-{sent.context.span_id:016x}-01"
    assert f"{sent.context.trace_id:032x}" == first.trace_id
    assert replay.name == "execute_tool put_thing"
    assert dict(replay.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "put_thing",
        "reachbox.effect": "write",
        "reachbox.status": "succeeded",
        "reachbox.retries": 0,
        "reachbox.bytes": len('{"ok":true}'),
        "reachbox.replayed": True,
    }
