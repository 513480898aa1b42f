"""The shop pays every refund that reaches it, so its count of refunds is the count of effects."""

import asyncio
import json
import subprocess
import sys
import time
import uuid

import pytest

from reachbox import Reach
from reachbox.store.tables import ledger
from tests.support.calls import ANA, BOSS, until

A1 = {"order_id": "A1"}
AT_ONCE = {"reversible": True, "idempotency": {"mode": "key", "window": "1d"}}
UNVERIFIED = {**AT_ONCE, "verify": None, "settle_after": None}

FIFTY_AT_ONCE = """
import asyncio, json
from reachbox import Caller, Reach

async def main():
    async with Reach.load() as reach:
        print("ready", flush=True)
        input()
        calls = [reach.call("refund_order", {"order_id": "A1"}, Caller("ana", {"orders:refund"})) for _ in range(50)]
        print(json.dumps([reply.to_dict() for reply in await asyncio.gather(*calls)]))

asyncio.run(main())
"""

# Stops for good at the named moment, and says so.
STOPS_AT = """
import asyncio, sys
from reachbox import Caller, Reach
from reachbox.adapters.http.adapter import HttpAdapter

send = HttpAdapter.send

async def stop():
    print("here", flush=True)
    await asyncio.sleep(60)

async def send_and_stop(self, call):
    if sys.argv[1] == "before":
        await stop()
    if sys.argv[1] == "during":
        print("here", flush=True)
    await send(self, call)
    await stop()

async def main():
    HttpAdapter.send = send_and_stop
    async with Reach.load() as reach:
        await reach.call("refund_order", {"order_id": "A1"}, Caller("ana", {"orders:refund"}))

asyncio.run(main())
"""


def start(script, *args):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script, *args], **pipes)


async def shift(reach, seconds):
    """Makes the ledger's entries older."""
    times = {name: ledger.c[name] - seconds for name in ("created_at", "lease_until", "expires_at")}
    await reach.store.write(lambda db: db.execute(ledger.update().values(times)).close())


def test_100_identical_writes_from_two_processes(database, project, shop):
    project.add_shop(shop, refund_order=AT_ONCE)
    with start(FIFTY_AT_ONCE) as one, start(FIFTY_AT_ONCE) as two:
        assert [one.stdout.readline(), two.stdout.readline()] == ["ready\n"] * 2
        for process in (one, two):
            print(file=process.stdin, flush=True)
        replies = json.loads(one.stdout.read()) + json.loads(two.stdout.read())
    assert shop.state("requests") == ["POST /orders/A1/refund"]
    assert len(replies) == 100
    assert sum(reply["status"] == "succeeded" and not reply["replayed"] for reply in replies) == 1
    assert {reply["status"] for reply in replies} <= {"succeeded", "pending"}
    assert {reply["data"]["id"] for reply in replies if reply["status"] == "succeeded"} == {"R1"}


@pytest.mark.parametrize("moment", ["before", "during", "after"])
async def test_kill_9_around_the_send(moment, project, shop, open_reach):
    project.add_shop(shop, refund_order={**AT_ONCE, "timeout_s": 20})
    if moment == "during":
        shop.fault("stall", after=True)
    with start(STOPS_AT, moment) as process:
        assert process.stdout.readline() == "here\n"
        await until(lambda: moment == "before" or shop.state("refunds"))
        process.kill()
    reach = await open_reach()
    assert (await reach.call("refund_order", A1, ANA)).error.code == "IN_PROGRESS"

    await shift(reach, 30)  # past the lease
    assert [item.kind for item in await reach.desk.items(BOSS)] == ["unknown"]
    reply = await reach.call("refund_order", A1, ANA)
    if moment == "before":
        assert (reply.status, shop.state("refunds")) == ("unknown", [])
        await shift(reach, 600)  # past settle_after
        reply = await reach.call("refund_order", A1, ANA)
    assert (reply.status, reply.replayed, reply.data["id"]) == ("succeeded", moment != "before", "R1")
    assert len(shop.state("refunds")) == 1
    assert await reach.desk.items(BOSS) == []


@pytest.mark.parametrize("fault", ["drop", "fail", "stall"])
async def test_a_lost_reply_is_unknown_and_is_not_sent_again(fault, project, shop, open_reach):
    project.add_shop(shop, refund_order={**UNVERIFIED, "timeout_s": 0.7})
    shop.fault(fault, after=True)
    reach = await open_reach()
    for _ in range(2):
        reply = await reach.call("refund_order", A1, ANA)
        assert (reply.status, reply.error.code, reply.error.retryable) == ("unknown", "OUTCOME_UNKNOWN", False)
    assert len(shop.state("requests")) == len(shop.state("refunds")) == 1


async def test_unknown_survives_a_restart_and_time_until_a_person_settles_it(database, project, shop, open_reach):
    project.add_shop(shop, refund_order=UNVERIFIED)
    shop.fault("drop", after=True)
    async with Reach.load() as first:
        lost = await first.call("refund_order", A1, ANA)
    reach = await open_reach()
    await shift(reach, 400 * 86400)
    assert (await reach.call("refund_order", A1, ANA)).status == "unknown"
    [item] = await reach.desk.items(BOSS)
    assert (item.kind, item.key, item.trace_id) == ("unknown", lost.key, lost.trace_id)

    await reach.desk.settle(item.id, BOSS, succeeded=True, data={"id": "R1"})
    reply = await reach.call("refund_order", A1, ANA)
    assert (reply.status, reply.replayed, reply.data) == ("succeeded", True, {"id": "R1"})
    assert (await reach.call("check_call", {"id": lost.key}, ANA)).data["data"] == {"id": "R1"}
    assert len(shop.state("refunds")) == 1
    assert await reach.desk.items(BOSS) == []


async def test_settling_as_failed_frees_the_key(database, project, shop, open_reach):
    project.add_shop(shop, refund_order=UNVERIFIED)
    shop.fault("drop")
    reach = await open_reach()
    await reach.desk.settle((await reach.call("refund_order", A1, ANA)).key, BOSS, succeeded=False)
    assert (await reach.call("refund_order", A1, ANA)).status == "succeeded"
    assert len(shop.state("refunds")) == 1


async def test_verify_settles_success_at_once(database, project, shop, open_reach):
    project.add_shop(shop, refund_order=AT_ONCE)
    shop.fault("drop", after=True)
    reply = await (await open_reach()).call("refund_order", A1, ANA)
    assert (reply.status, reply.replayed) == ("succeeded", False)
    assert reply.data["total"] == {"amount": "19.99", "currency": "CNY"}
    assert shop.state("requests") == ["POST /orders/A1/refund", "GET /refunds"]


async def test_verify_settles_failure_only_after_settle_after_and_a_clear_answer(project, shop, open_reach):
    project.add_shop(shop, refund_order=AT_ONCE)
    shop.fault("drop")
    reach = await open_reach()
    key = (await reach.call("refund_order", A1, ANA)).key
    await shift(reach, 590)
    assert (await reach.desk.verify(key, BOSS)).state == "unknown"
    await shift(reach, 20)
    shop.fault("fail", "GET", status=403)
    assert (await reach.desk.verify(key, BOSS)).state == "unknown"
    assert (await reach.desk.verify(key, BOSS)).state == "failed"


async def test_a_retry_across_midnight_replays_and_the_window_runs_from_the_first_call(
    database, project, shop, open_reach
):
    project.add_shop(shop, refund_order=AT_ONCE)
    reach = await open_reach()
    first = await reach.call("refund_order", A1, ANA)
    await shift(reach, min(time.time() % 86400 + 1, 86340))  # to a second before the last midnight
    again = await reach.call("refund_order", A1, ANA)
    assert (again.replayed, again.data, again.key) == (True, first.data, first.key)
    assert len(shop.state("refunds")) == 1
    await shift(reach, 86400)
    assert (await reach.call("refund_order", A1, ANA)).data["id"] == "R2"


async def test_a_fresh_idempotency_key_is_no_way_round(database, project, shop, open_reach):
    project.add_shop(shop, refund_order=AT_ONCE)
    reach = await open_reach()
    replies = [await reach.call("refund_order", A1, ANA, idempotency_key=key) for key in ("one", "two", None)]
    assert [(reply.status, reply.replayed) for reply in replies] == [
        ("succeeded", False),
        ("pending", False),
        ("succeeded", True),
    ]
    for key in ("one", "two"):
        other = await reach.call("refund_order", {"order_id": "A2"}, ANA, idempotency_key=key)
        assert other.error.code == "KEY_REUSED"
    assert len(shop.state("refunds")) == 1


async def test_a_retry_after_approval_replays(database, project, shop, open_reach):
    project.add_shop(shop)
    reach = await open_reach()
    waiting = await asyncio.gather(*(reach.call("refund_order", A1, ANA) for _ in range(10)))
    [approval] = {reply.data["approval_id"] for reply in waiting}
    decisions = await asyncio.gather(*(reach.desk.approve(approval, BOSS) for _ in range(5)), return_exceptions=True)
    assert sorted(type(each).__name__ for each in decisions) == ["AlreadyDecided"] * 4 + ["Reply"]
    again = await reach.call("refund_order", A1, ANA)
    assert (again.status, again.replayed) == ("succeeded", True)
    assert (await reach.call("check_call", {"id": approval}, ANA)).data["data"] == again.data
    assert len(shop.state("refunds")) == 1


async def test_an_upstream_that_deduplicates_is_retried_and_acts_once(project, shop, open_reach):
    project.add_shop(shop)
    shop.fault("drop", after=True)
    reply = await (await open_reach()).call("annotate_order", {**A1, "note": "fragile"}, ANA)
    assert (reply.status, len(shop.state("requests"))) == ("succeeded", 2)
    assert [uuid.UUID(sent).hex for sent in shop.state("note_edits")] == [reply.key]
