import asyncio
import random
import socket

import pytest
from sqlalchemy import text

from reachbox.store.tables import ledger
from tests.support.calls import ANA, BO, BOSS, schema, until, write_tool


async def test_equal_arguments_in_any_spelling_are_one_call(database, project, upstream, open_reach):
    project.declare(upstream.url, write_tool(params_schema=schema(n={}, note={"default": "none"})))
    reach = await open_reach()
    spellings = ({"n": {"a": 1, "b": "\0"}}, {"note": "none", "n": {"b": "\0", "a": 1.0}})
    assert [(await reach.call("put_thing", args, ANA)).replayed for args in spellings] == [False, True]
    assert not (await reach.call("put_thing", spellings[0], BO)).replayed


async def test_with_fields_a_second_subject_gets_duplicate_without_the_data(database, project, upstream, open_reach):
    rule = {"mode": "key", "fields": ["id"], "window": "forever"}
    project.declare(upstream.url, write_tool(idempotency=rule, params_schema=schema("id", n={})))
    reach = await open_reach()
    await reach.call("put_thing", {"id": "1", "n": 1}, ANA)
    assert (await reach.call("put_thing", {"id": "1", "n": 2}, ANA)).replayed
    second = await reach.call("put_thing", {"id": "1"}, BO, idempotency_key="mine")
    assert (second.error.code, second.data, second.key) == ("DUPLICATE", None, None)
    assert (await reach.call("check_call", {"id": "mine"}, BO)).error.code == "NOT_FOUND"
    assert len(upstream.seen) == 1


@pytest.mark.parametrize("mode", ["caller", "natural"])
async def test_other_modes_deduplicate_only_on_the_callers_key(mode, project, upstream, open_reach):
    project.declare(upstream.url, write_tool(idempotency={"mode": mode}))
    reach = await open_reach()
    replies = [await reach.call("put_thing", {}, ANA, idempotency_key=key) for key in (None, None, "a", "a", "b")]
    assert [reply.replayed for reply in replies] == [False, False, False, True, False]
    assert (await reach.call("put_thing", {"n": 1}, ANA, idempotency_key="a")).error.code == "KEY_REUSED"
    assert (await reach.call("check_call", {"id": "a"}, ANA)).data["key"] == replies[2].key
    assert len(await reach.ledger.list()) == len(upstream.seen) == 4


@pytest.mark.parametrize(
    ("answers", "mode", "deduplicates", "status", "sent"),
    [
        ([503], "key", False, "unknown", 1),
        ([302], "key", False, "unknown", 1),
        ([429], "key", False, "failed", 1),
        ([422], "key", True, "failed", 1),
        ([503, 200], "key", True, "succeeded", 2),
        ([503, 409], "key", True, "unknown", 2),
        ([503], "caller", True, "unknown", 1),
    ],
)
async def test_when_a_write_is_retried(answers, mode, deduplicates, status, sent, project, upstream, open_reach):
    header = {"idempotency_header": "Idempotency-Key"} if deduplicates else {}
    project.declare(upstream.url, write_tool(max_retry=1, idempotency={"mode": mode}), **header)
    for answer in answers:
        upstream.answer({}, answer)
    reach = await open_reach()
    reply = await reach.call("put_thing", {}, ANA)
    assert reply.status == status
    sent_key = (await reach.ledger.get(reply.key)).sent_key if header else None
    assert [seen.headers.get("idempotency-key") for seen in upstream.seen] == [sent_key] * sent


async def test_a_write_that_never_left_is_retried_and_frees_its_key(project, open_reach):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        project.declare(f"http://127.0.0.1:{deaf.getsockname()[1]}", write_tool(max_retry=1))
        reach = await open_reach()
        reply = await reach.call("put_thing", {}, ANA)
    assert (reply.status, reply.error.retryable) == ("failed", True)
    assert (await reach.audit.search(trace_id=reply.trace_id))[0].retries == 1
    assert (await reach.ledger.get(reply.key)).state == "failed"


async def test_a_new_claim_of_a_used_key_is_new_to_the_upstream(project, upstream, open_reach):
    project.declare(upstream.url, write_tool(), idempotency_header="Key")
    reach = await open_reach()
    upstream.answer(status=400)
    assert [(await reach.call("put_thing", {}, ANA)).status for _ in range(2)] == ["failed", "succeeded"]
    assert len({seen.headers["key"] for seen in upstream.seen}) == 2


async def test_the_receipt_decides_and_not_http_200(project, upstream, open_reach):
    project.declare(upstream.url, write_tool(receipt={"field": "r.code", "success": [0], "failure": [7]}))
    reach = await open_reach()
    for n, (code, status) in enumerate([(0, "succeeded"), (7, "failed"), (1, "unknown"), (None, "unknown")]):
        upstream.answer({"r": {"code": code}})
        assert (await reach.call("put_thing", {"n": n}, ANA)).status == status


async def test_a_cancelled_write_is_unknown_and_audited(project, upstream, open_reach):
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    upstream.answer(delay=5)
    call = asyncio.create_task(reach.call("put_thing", {}, ANA, trace_id="cut"))
    await until(lambda: upstream.seen)
    call.cancel()
    await asyncio.wait([call])
    assert (await reach.call("put_thing", {}, ANA)).status == "unknown"
    assert [record.status for record in await reach.audit.search(trace_id="cut")] == ["unknown"]


async def test_a_late_answer_settles_its_own_lapsed_claim(database, project, upstream, open_reach):
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    upstream.answer({"id": 1}, delay=0.7)
    call = asyncio.create_task(reach.call("put_thing", {}, ANA))
    await until(lambda: upstream.seen)
    await reach.store.write(lambda db: db.execute(ledger.update().values(lease_until=0)).close())
    assert len(await reach.desk.items(BOSS)) == 1
    await call
    assert await reach.desk.items(BOSS) == []
    assert (await reach.call("put_thing", {}, ANA)).data == {"id": 1}


async def test_a_write_that_cannot_be_recorded_is_not_sent_and_one_that_was_sent_is_told(project, upstream, open_reach):
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    upstream.answer({"id": 1}, delay=0.5)
    sent = asyncio.create_task(reach.call("put_thing", {"n": 1}, ANA))
    await until(lambda: upstream.seen)
    await reach.store.write(lambda db: db.execute(text("DROP TABLE ledger")).close())
    assert (await reach.call("put_thing", {"n": 2}, ANA)).error.code == "UNAVAILABLE"
    assert ((await sent).status, (await sent).data, len(upstream.seen)) == ("succeeded", {"id": 1}, 1)


async def test_a_quota_stands_in_for_approval_and_replays_do_not_spend_it(database, project, upstream, open_reach):
    project.declare(upstream.url, write_tool(effect="external", quota="3/d"))
    reach = await open_reach()
    await reach.call("put_thing", {}, ANA)
    assert (await reach.call("put_thing", {}, ANA)).replayed
    replies = await asyncio.gather(*(reach.call("put_thing", {"n": n}, BO) for n in range(6)))
    assert sorted(reply.error.code if reply.error else "" for reply in replies) == ["", ""] + ["RATE_LIMITED"] * 4
    assert len(upstream.seen) == len(await reach.ledger.list()) == 3


async def test_in_any_order_of_faults_a_key_is_sent_again_only_after_a_definite_refusal(
    database, project, upstream, open_reach
):
    project.declare(upstream.url, write_tool())
    nodes, rng = [await open_reach(), await open_reach()], random.Random(7)
    statuses = rng.choices([200, 400, 400, 400, 500], k=200)
    for status in statuses:
        upstream.answer({}, status, delay=rng.random() / 100)
    for _ in range(5):
        await asyncio.gather(*(rng.choice(nodes).call("put_thing", {"n": rng.randrange(8)}, ANA) for _ in range(25)))
    history = {}
    for seen, status in zip(upstream.seen, statuses, strict=False):
        history.setdefault(seen.body, []).append(status)
    assert max(map(len, history.values())) > 1
    assert all(set(each[:-1]) <= {400} for each in history.values())
