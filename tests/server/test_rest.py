"""Calls, people's decisions, the allowlist and metrics, over REST."""

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from reachbox.egress import log
from reachbox.egress.records import EgressRecord
from tests.support.calls import SCOPES, read_tool, until, write_tool
from tests.support.server import code_of

A1 = {"order_id": "A1"}


async def test_capabilities_come_in_each_format(served):
    ana = await served.user(scopes={"customers:read"})

    async def listed(**params):
        return (await ana.get("/v1/capabilities", params={"domain": "customers", **params})).json()

    assert [tool["name"] for tool in await listed()] == ["query_customer"]
    assert (await listed(format="openai"))[0]["function"]["name"] == "query_customer"
    assert (await listed(format="anthropic"))[0]["input_schema"]["properties"] == {}
    assert (await listed(format="mcp"))[0]["annotations"]["readOnlyHint"]
    assert await listed(domain="orders") == []
    assert "openai" in (await listed(format="xml"))["error"]["message"]


async def test_a_long_reply_is_cut_and_paged(served):
    ana = await served.user()
    reply = await ana.call("query_orders")
    assert set(reply) == {"status", "data", "replayed", "degraded", "key", "error", "trace_id", "duration_ms"}
    assert (len(reply["data"]["items"]), reply["data"]["total"]) == (20, 340)
    assert (await ana.call("read_result", {"handle": reply["data"]["cursor"]}))["data"]["items"][0]["id"] == "A21"
    assert code_of(await ana.call("no_such", **{"async": False})) == "TOOL_NOT_FOUND"


async def test_ids_come_from_the_body_or_headers_and_go_upstream(project, upstream, serve):
    project.settings(calls={"audit_reads": 1})
    project.declare(upstream.url, read_tool(), write_tool())
    served = await serve()
    ana, trace, span = await served.user(), "ab" * 16, "cd" * 8
    await ana.call("get_thing", trace_id="one", conversation_id="talk", headers={"x-trace-id": "overruled"})
    await ana.call("get_thing", headers={"x-trace-id": "two", "x-conversation-id": "talk"})
    await ana.call("get_thing", conversation_id="talk", headers={"traceparent": f"00-{trace}-{span}-01"})
    assert [seen.headers["x-trace-id"] for seen in upstream.seen] == ["one", "two", trace]
    records = await served.reach.audit.search(conversation_id="talk")
    assert [(each.trace_id, each.parent_span_id) for each in records] == [(trace, span), ("two", None), ("one", None)]
    assert code_of(await ana.call("put_thing", {"n": 1}, {"idempotency-key": "k"})) is None
    assert code_of(await ana.call("put_thing", {"n": 2}, idempotency_key="k")) == "KEY_REUSED"


async def test_a_write_whose_caller_hangs_up_is_finished_and_replayed(project, upstream, serve):
    project.declare(upstream.url, write_tool())
    served = await serve()
    ana = await served.user()

    async def none_pending():
        return not await served.reach.ledger.list(state="pending")

    for n, stream in enumerate((False, True)):
        upstream.answer({"made": n}, delay=0.3)
        with pytest.raises(httpx.ReadTimeout):
            await ana.post("/v1/call", json={"name": "put_thing", "args": {"n": n}, "stream": stream}, timeout=0.1)
        await until(lambda n=n: len(upstream.seen) > n and not upstream.running)
        await until(none_pending)
        again = await ana.call("put_thing", {"n": n})
        assert (again["data"], again["replayed"], len(upstream.seen)) == ({"made": n}, True, n + 1)


async def test_someone_else_approves_once(served, shop):
    ana, boss = await served.user("ana", SCOPES | {"approvals:decide"}), await served.user("boss", {"approvals:decide"})
    item = (await ana.call("refund_order", A1, reason="broken"))["data"]["approval_id"]
    (listed,) = (await boss.get("/v1/approvals")).json()
    assert listed == (await boss.get(f"/v1/approvals/{item}")).json()
    assert (listed["reason"], listed["args"]) == ("broken", {**A1, "customer_id": "ana"})
    assert (await ana.post(f"/v1/approvals/{item}/approve")).status_code == 403
    assert (await boss.post(f"/v1/approvals/{item}/approve", json={"args": {"order_id": "A2"}})).status_code == 400
    assert shop.state("requests") == []
    assert (await boss.post(f"/v1/approvals/{item}/approve")).json()["data"]["id"] == "R1"
    assert (await boss.post(f"/v1/approvals/{item}/approve")).status_code == 409
    assert (await ana.call("refund_order", A1))["replayed"] and len(shop.state("refunds")) == 1

    item = (await ana.call("refund_order", {"order_id": "A2"}))["data"]["approval_id"]
    assert (await boss.post(f"/v1/approvals/{item}/reject", json={"note": "too late"})).status_code == 204
    assert "too late" in (await ana.call("check_call", {"id": item}))["data"]["error"]["message"]
    assert len((await boss.get("/v1/approvals?state=all")).json()) == 2
    assert (await boss.get("/v1/approvals/nothing")).status_code == 404


async def test_a_person_settles_an_unknown_write_and_answers_failures(project, upstream, serve):
    project.declare(upstream.url, read_tool(), write_tool())
    served = await serve()
    ana, boss = await served.user(), await served.user("boss", {"approvals:decide"})
    upstream.answer(drop=True)
    key = (await ana.call("put_thing"))["key"]
    assert [entry["key"] for entry in (await boss.get("/v1/ledger?state=unknown&subject=ana")).json()] == [key]
    assert (await boss.post(f"/v1/ledger/{key}/verify")).json()["status"] == "unknown"
    await boss.post(f"/v1/ledger/{key}/settle", json={"outcome": "succeeded", "data": {"id": 7}})
    assert (await boss.get(f"/v1/ledger/{key}")).json()["settled_by"] == "boss"
    assert ((await ana.call("put_thing"))["data"], len(upstream.seen)) == ({"id": 7}, 1)

    upstream.answer({}, 400, times=3)
    for _ in range(3):
        await ana.call("get_thing")
    (item,) = (await boss.get("/v1/approvals")).json()
    await boss.post(f"/v1/approvals/{item['id']}/answer", json={"note": "use the other one"})
    assert (await ana.call("check_call", {"id": item["id"]}))["data"]["data"] == {"answer": "use the other one"}


async def test_an_admin_edits_the_allowlist_but_not_its_secrets(serve):
    admin = await (await serve()).user("root", {"admin"})

    async def allowed():
        return (await admin.get("/v1/allowlist/check", params={"url": "https://api.example.com/"})).json()["allowed"]

    assert not await allowed()
    assert (await admin.post("/v1/allowlist/rules", json={"host": "api.example.com"})).status_code == 201
    assert await allowed()
    for local in ({"inject": {"X-Key": "${env:HOME}"}}, {"addresses": ["10.0.0.0/8"]}, {"passthrough": True}):
        response = await admin.post("/v1/allowlist/rules", json={"host": "b.example.com", **local})
        assert "over the network" in response.json()["error"]["message"]
    assert [rule["name"] for rule in (await admin.get("/v1/allowlist")).json()["rules"]] == ["api.example.com"]
    await admin.delete("/v1/allowlist/rules/api.example.com")
    assert not await allowed()
    edits = [
        (edit["actor"], edit["action"], edit["remote"]) for edit in (await admin.get("/v1/allowlist/edits")).json()
    ]
    assert edits == [("root", "add", True), ("root", "remove", True)]


async def test_a_recorded_denial_becomes_a_rule(serve):
    admin = await (await serve()).user("root", {"admin"})
    log.append_decisions([EgressRecord(False, "GET", "https://a.example.com/x", "a.example.com", "no", subject="ana")])
    assert [each["host"] for each in (await admin.get("/v1/allowlist/decisions?allowed=false")).json()] == [
        "a.example.com"
    ]
    (suggestion,) = (await admin.get("/v1/allowlist/suggestions")).json()
    assert (await admin.post("/v1/allowlist/rules", json=suggestion["rule"])).json()["paths"] == ["/x"]
    assert (await admin.get("/v1/allowlist/suggestions")).json() == []


async def test_metrics_count_every_call(served):
    ana, prometheus = await served.user(), await served.user("prometheus", {"metrics:read"})
    for name in [*["query_order"] * 30, "made-up"]:
        await ana.call(name, A1)
    text = (await prometheus.get("/metrics")).text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    found = {(sample.name, frozenset(sample.labels.values())): sample.value for sample in samples}
    assert found["reachbox_calls_total", frozenset({"query_order", "succeeded", ""})] == 30
    assert found["reachbox_calls_total", frozenset({"", "failed", "TOOL_NOT_FOUND"})] == 1
    assert found["reachbox_call_duration_seconds_count", frozenset({"query_order"})] == 30
    assert "made-up" not in text
