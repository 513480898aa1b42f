import asyncio

import pytest

from reachbox import BadRequest, Caller
from reachbox.calls.caller import Forbidden
from reachbox.store.tables import inbox
from tests.support.calls import ANA, BO, BOSS, read_tool, until, write_tool

RISKY = write_tool(reversible=False, impact="Spends {n}.")


async def ask(reach, caller=ANA, n=1, **options):
    reply = await reach.call("put_thing", {"n": n}, caller, **options)
    assert (reply.status, reply.error.code) == ("pending", "APPROVAL_REQUIRED")
    return reply.data["approval_id"]


async def checked(reach, item_id):
    return (await reach.call("check_call", {"id": item_id}, ANA)).data


@pytest.fixture
async def reach(project, upstream, open_reach):
    project.declare(upstream.url, RISKY)
    return await open_reach()


async def test_the_approver_sees_the_facts_and_approves_those_arguments_alone(database, reach, upstream):
    approval = await ask(reach, reason="She asked.", trace_id="t")
    [item] = await reach.desk.items(BOSS)
    assert (item.reason, item.args, item.impact) == ("She asked.", {"n": 1}, "Spends 1. It cannot be undone.")
    assert item.expires_at - item.created_at == pytest.approx(86400, abs=1)
    assert (await checked(reach, approval))["status"] == "pending"
    assert (await reach.call("check_call", {"id": approval}, BO)).error.code == "NOT_FOUND"
    assert upstream.seen == []

    assert (await reach.desk.approve(approval, BOSS)).status == "succeeded"
    assert (await checked(reach, approval))["data"] == {"ok": True}
    assert await ask(reach, n=2) != approval
    assert [seen.body for seen in upstream.seen] == [b'{"n":1}']
    trace = [(record.tool, record.subject, record.status) for record in await reach.audit.search(trace_id="t")]
    assert trace[::-1] == [
        ("put_thing", "ana", "pending"),
        ("desk.approve", "boss", "succeeded"),
        ("put_thing", "ana", "succeeded"),
    ]


async def test_nobody_approves_their_own_call_or_without_the_scope(reach, upstream):
    both = {"use", "approvals:decide", "act-as"}
    app = Caller("app", both)
    for caller, decider in [
        (ANA, Caller("ana", both)),
        (ANA, BO),
        (app.acting_as("eve"), app),
        (app.acting_as("eve"), app.acting_as("boss")),
        (app, app.acting_as("boss")),
    ]:
        with pytest.raises(Forbidden):
            await reach.desk.approve(await ask(reach, caller), decider)
    assert upstream.seen == []


async def test_a_revoked_key_voids_its_waiting_call(reach, upstream):
    token = await reach.keys.create("ana", ["use"])
    approval = await ask(reach, await reach.keys.authenticate(token))
    await reach.keys.revoke(token)
    assert (await reach.desk.approve(approval, BOSS)).error.code == "PERMISSION_DENIED"
    assert upstream.seen == []


@pytest.mark.parametrize(
    ("change", "code"),
    [({"request": {"method": "DELETE", "path": "/all"}}, "APPROVAL_REFUSED"), ({"scopes": ["x"]}, "PERMISSION_DENIED")],
)
async def test_a_changed_tool_voids_the_approval(change, code, project, reach, upstream, open_reach):
    approval = await ask(reach)
    project.declare(upstream.url, {**RISKY, **change})
    assert (await (await open_reach()).desk.approve(approval, BOSS)).error.code == code
    assert (await checked(reach, approval))["error"]["code"] == code
    assert upstream.seen == []


async def test_arguments_that_a_hook_changes_after_approval_are_not_sent(project, upstream, open_reach):
    (project.tools / "h.py").write_text("seen = []\ndef grow(call):\n    seen.append(1)\n    return {'n': len(seen)}")
    project.declare(upstream.url, {**RISKY, "hooks": {"before": ["h.py:grow"]}})
    reach = await open_reach()
    assert (await reach.desk.approve(await ask(reach), BOSS)).error.code == "APPROVAL_REFUSED"
    assert upstream.seen == []


async def test_rejected_and_lapsed_calls_never_run(database, project, upstream, reach, open_reach, clock):
    project.settings(calls={"approval_s": 60})
    reach = await open_reach(clock=clock)
    rejected = await ask(reach)
    await reach.desk.reject(rejected, BOSS, "Too much.")
    assert "Too much." in (await checked(reach, rejected))["error"]["message"]
    lapsed = await ask(reach)
    clock.advance(61)
    for item_id, state in ((rejected, "rejected"), (lapsed, "lapsed")):
        with pytest.raises(BadRequest, match=f"already {state}"):
            await reach.desk.approve(item_id, BOSS)
        assert (await checked(reach, item_id))["error"]["code"] == "APPROVAL_REFUSED"
    assert upstream.seen == []


async def test_an_approver_that_dies_reopens_the_item_only_if_nothing_was_sent(database, reach, upstream):
    def lapse(db):
        db.execute(inbox.update().values(lease_until=0))

    approval = await ask(reach)
    await reach.desk.inbox.approve(approval, "boss", None, -1)
    upstream.answer(delay=5)
    approving = asyncio.create_task(reach.desk.approve(approval, BOSS))
    await until(lambda: upstream.seen)
    approving.cancel()
    await asyncio.wait([approving])
    await reach.store.write(lapse)
    assert [item.kind for item in await reach.desk.items(BOSS)] == ["unknown"]
    assert (await checked(reach, approval))["status"] == "unknown"


async def test_thresholds_and_external_calls_wait(project, upstream, open_reach):
    project.declare(upstream.url, write_tool(threshold={"n": 2}), write_tool("send_thing", effect="external"))
    reach = await open_reach()
    for n in (2, "1.50", [7, 8]):
        assert (await reach.call("put_thing", {"n": n}, ANA)).status == "succeeded"
    for n in (2.01, -3, "3", "lots", "NaN", None, [1, 1, 1]):
        await ask(reach, n=n)
    assert (await reach.call("send_thing", {}, ANA)).status == "pending"
    assert len(upstream.seen) == 3


async def test_three_failures_in_a_row_reach_a_person_whose_answer_comes_back(database, project, upstream, open_reach):
    project.declare(upstream.url, read_tool())
    reach = await open_reach()
    for status in (404, 404, 200, 404, 404):
        upstream.answer({}, status)
        await reach.call("get_thing", {}, ANA)
    upstream.answer(status=404, times=3)
    await reach.call("get_thing", {}, BO)
    assert await reach.desk.items(BOSS) == []

    third = await (await open_reach()).call("get_thing", {}, ANA)
    [item] = await reach.desk.items(BOSS)
    assert (item.kind, item.subject, item.trace_id) == ("failures", "ana", third.trace_id)
    assert item.id in third.error.suggestion
    await reach.desk.answer(item.id, BOSS, "It was retired.")
    assert (await checked(reach, item.id))["data"] == {"answer": "It was retired."}
    assert "It was retired." in (await reach.call("get_thing", {}, ANA)).error.suggestion
