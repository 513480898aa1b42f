"""When an identical call is a replay, a new write, or a question for a person."""

import asyncio
import json
import shutil
import sqlite3
import uuid

import pytest
import yaml

from reachbox import ConfigError, Reach
from reachbox.config.settings import Settings
from tests.support.calls import ANA, BO, BOSS, Upstream, read_tool, schema, until, write_tool


def at(path, name="put_thing", **keys):
    return write_tool(name, params_schema=schema("id", n={}), request={"method": "POST", "path": path}, **keys)


def sent(upstream):
    return [json.loads(seen.body).get("n") for seen in upstream.seen if seen.body]


def told(reply):
    return "replayed" if reply.replayed else reply.error.code if reply.error else reply.status


async def calls(reach, *values, name="put_thing", **args):
    return [told(await reach.call(name, {**args, "n": n}, ANA)) for n in values]


@pytest.fixture
async def production():
    made = Upstream()
    server = await asyncio.start_server(made.serve, "127.0.0.1", 0)
    made.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    yield made
    server.close()


@pytest.fixture
def open_both(project, upstream, production, open_reach, monkeypatch):
    """Staging and production: one tool file and one database, but another SHOP."""

    async def open_both(*tools):
        project.declare("${env:SHOP}", *tools)
        for each in (upstream, production):
            monkeypatch.setenv("SHOP", each.url)
            opened.append(await open_reach())
        return opened

    opened = []
    return open_both


async def test_on_off_on_ends_on(database, project, upstream, open_reach):
    project.declare(upstream.url, at("/subscriptions/{id}"))
    reach = await open_reach()
    assert await calls(reach, True, False, True, True, id="s1") == ["succeeded"] * 3 + ["replayed"]
    assert sent(upstream) == [True, False, True]


async def test_a_replay_says_when_it_was_done_and_that_nothing_was_sent(project, upstream, open_reach):
    project.declare(
        upstream.url, write_tool(idempotency={"mode": "key", "fields": ["id"]}, params_schema=schema("id", n={}))
    )
    reach = await open_reach()
    first, again = [(await reach.call("put_thing", {"id": "1", "n": n}, ANA)).to_dict() for n in (1, 2)]
    assert "notes" not in first
    assert "already done at 20" in again["notes"][0] and "Nothing was sent" in again["notes"][0]
    assert again["notes"][1] == "That call had other values for n, and yours were not applied."


@pytest.mark.parametrize(
    ("between", "args", "third"),
    [
        (at("/flags/{id}/off", "other"), {"id": "1"}, "succeeded"),
        (at("/flags/{id}", "other", idempotency={"mode": "natural"}), {"id": "1"}, "succeeded"),
        (at("/flags/{id}/off", "other"), {"id": "2"}, "replayed"),
        (at("/users/{id}", "other"), {"id": "1"}, "replayed"),
        (at("/flags", "other", resource=["id"]), {"id": "1"}, "APPROVAL_REQUIRED"),
    ],
)
async def test_another_tool_may_write_to_the_same_resource(between, args, third, project, upstream, open_reach):
    project.declare(upstream.url, at("/flags/{id}/on"), between)
    reach = await open_reach()
    await reach.call("put_thing", {"id": "1"}, ANA)
    assert (await reach.call("other", args, ANA)).status == "succeeded"
    assert told(await reach.call("put_thing", {"id": "1"}, ANA)) == third


async def test_the_order_of_a_resources_values_counts(project, upstream, open_reach):
    request = {"method": "POST", "path": "/accounts/{a}/pay/{b}"}
    project.declare(upstream.url, write_tool(params_schema=schema("a", "b"), request=request))
    reach = await open_reach()
    replies = [await reach.call("put_thing", {"a": a, "b": b}, ANA) for a, b in ("12", "21", "12")]
    assert [*map(told, replies)] == ["succeeded", "succeeded", "replayed"]


@pytest.mark.parametrize(
    ("keys", "third"),
    [
        ({"resource": ["id"]}, "succeeded"),
        ({}, "APPROVAL_REQUIRED"),
        ({"effect": "external", "quota": "9/d", "reversible": False}, "replayed"),
        ({"resource": ["id"], "idempotency": {"mode": "key", "fields": ["n"]}}, "replayed"),
    ],
)
async def test_after_a_different_call(keys, third, project, upstream, open_reach):
    project.declare(upstream.url, at("/flags", **keys))
    assert await calls(await open_reach(), 1, 2, 1, id="a") == ["succeeded", "succeeded", third]


async def test_a_resource_must_be_an_argument_of_a_write(project, upstream):
    for tool, message in ((write_tool(resource=["m"]), "'m' is not a property"), (read_tool(resource=["n"]), "a read")):
        project.declare(upstream.url, tool)
        with pytest.raises(ConfigError, match=message):
            Reach.load()


@pytest.mark.parametrize(("status", "third"), [(400, "replayed"), (500, "APPROVAL_REQUIRED")])
async def test_after_a_write_that_failed_or_may_have(status, third, project, upstream, open_reach):
    project.declare(upstream.url, at("/flags/{id}"))
    upstream.answer({})
    upstream.answer({}, status)
    assert (await calls(await open_reach(), 1, 2, 1, id="a"))[2] == third


async def test_after_two_writes_that_overlapped_neither_is_replayed(project, upstream, open_reach):
    project.declare(upstream.url, at("/flags/{id}"))
    reach = await open_reach()
    upstream.answer({}, delay=0.3)
    slow = asyncio.create_task(calls(reach, 1, id="a"))
    await until(lambda: upstream.seen)
    await calls(reach, 2, id="a")
    await slow
    assert await calls(reach, 2, 1, id="a") == ["APPROVAL_REQUIRED"] * 2


async def test_another_subjects_write_never_sends_it_again_unasked(project, upstream, open_reach):
    charge = at("/shops/{id}/charges", "charge", effect="external", quota="9/d", reversible=False)
    project.declare(upstream.url, at("/flags/{id}"), charge)
    reach = await open_reach()
    for name, third in (("put_thing", "APPROVAL_REQUIRED"), ("charge", "replayed")):
        replies = [await reach.call(name, {"id": "a", "n": n}, who) for n, who in ((1, ANA), (2, BO), (1, ANA))]
        assert told(replies[2]) == third
        assert "Another caller has written to the same resource" in replies[2].notes[-1]


async def test_a_retry_under_its_key_is_a_replay_whatever_came_between(project, upstream, open_reach):
    project.declare(upstream.url, at("/flags/{id}"))
    reach = await open_reach()
    steps = ((1, "first"), (2, None), (1, None), (1, "first"))
    first, _, third, retry = [
        await reach.call("put_thing", {"id": "a", "n": n}, ANA, idempotency_key=k) for n, k in steps
    ]
    assert (retry.replayed, retry.key, sent(upstream)) == (True, first.key, [1, 2, 1])
    assert third.key != first.key
    assert "may no longer hold" in retry.notes[-1]


async def test_an_equal_charge_under_another_key_waits_for_a_person(database, project, upstream, open_reach):
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    first, second = [
        await reach.call("put_thing", {"n": 5}, ANA, idempotency_key=key) for key in ("order-1", "order-2")
    ]
    assert (told(first), told(second), len(upstream.seen)) == ("succeeded", "APPROVAL_REQUIRED", 1)
    assert (await reach.call("check_call", {"id": "order-2"}, ANA)).data["status"] == "pending"
    [item] = await reach.desk.items(BOSS)
    assert first.key in item.impact and "another idempotency key" in item.impact
    approved = await reach.desk.approve(item.id, BOSS)
    for key, reply in (("order-1", first), ("order-2", approved)):
        again = await reach.call("put_thing", {"n": 5}, ANA, idempotency_key=key)
        assert (again.replayed, again.key) == (True, reply.key)
    assert len(upstream.seen) == 2


async def test_keys_that_arrive_together_are_not_told_of_one_charge(database, project, upstream, open_reach):
    project.declare(upstream.url, write_tool())
    nodes = [await open_reach(), await open_reach()]
    replies = await asyncio.gather(*(nodes[n % 2].call("put_thing", {}, ANA, idempotency_key=str(n)) for n in range(8)))
    assert sorted(map(told, replies)) == ["APPROVAL_REQUIRED"] * 7 + ["succeeded"]
    assert len({reply.data["approval_id"] for reply in replies if reply.error}) == 7


async def test_a_key_whose_call_failed_is_not_given_anothers_success(project, upstream, open_reach):
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    upstream.answer({}, 400)
    replies = [await reach.call("put_thing", {}, ANA, idempotency_key=key) for key in ("a", "b")]
    assert (await reach.call("check_call", {"id": "a"}, ANA)).data["status"] == replies[0].status == "failed"
    assert told(await reach.call("put_thing", {}, ANA, idempotency_key="a")) == "APPROVAL_REQUIRED"


async def test_waiting_calls_share_an_approval_only_if_they_are_repeats(database, project, upstream, open_reach):
    project.declare(upstream.url, at("/flags/{id}", reversible=False))
    reach = await open_reach()
    steps = ((1, None), (1, "a"), (2, None), (1, None), (1, None), (1, "a"))
    replies = [await reach.call("put_thing", {"id": "f", "n": n}, ANA, idempotency_key=key) for n, key in steps]
    ids = [reply.data["approval_id"] for reply in replies]
    assert [ids.index(each) for each in ids] == [0, 0, 2, 3, 3, 0]
    items = await reach.desk.items(BOSS)
    assert ids[3] in items[0].impact and ids[0] in items[2].impact
    for item in items:
        await reach.desk.approve(item.id, BOSS)
    assert sent(upstream) == [1, 2, 1]


async def test_an_unknown_write_blocks_even_an_approved_second(project, upstream, open_reach):
    project.declare(upstream.url, write_tool(reversible=False))
    reach = await open_reach()
    one, two = [(await reach.call("put_thing", {}, ANA, idempotency_key=key)).data["approval_id"] for key in "ab"]
    upstream.answer(drop=True)
    lost = await reach.desk.approve(one, BOSS)
    job = (await reach.call("put_thing", {}, ANA, idempotency_key="c", as_job=True)).data["job_id"]

    async def status_of_job():
        return (await reach.jobs.get(job, ANA)).status

    async def job_ended():
        return await status_of_job() != "pending"

    await until(job_ended)
    blocked = await reach.desk.approve(two, BOSS)
    assert (blocked.status, len(upstream.seen)) == ("unknown", 1)
    assert "was not sent" in blocked.notes[0]
    await reach.desk.settle(lost.key, BOSS, succeeded=True)
    assert (await reach.call("check_call", {"id": two}, ANA)).data["status"] == "pending"
    assert await status_of_job() != "succeeded"
    assert (told(await reach.desk.approve(two, BOSS)), len(upstream.seen)) == ("succeeded", 2)


@pytest.mark.parametrize("rule", [{"mode": "key"}, {"mode": "key", "fields": ["n"]}, {"mode": "caller"}])
async def test_production_does_not_replay_staging(rule, open_both, upstream, production):
    staging, live = await open_both(write_tool(idempotency=rule))
    production.answer({"id": "real"})
    await staging.call("put_thing", {"n": 1}, ANA, idempotency_key="order-1")
    await staging.call("put_thing", {"n": 2}, ANA, idempotency_key="order-2")
    assert (await live.call("check_call", {"id": "order-1"}, ANA)).error.code == "NOT_FOUND"
    reply = await live.call("put_thing", {"n": 1}, ANA, idempotency_key="order-1")
    assert (told(reply), reply.data) == ("succeeded", {"id": "real"})
    assert told(await live.call("put_thing", {"n": 3}, ANA, idempotency_key="order-2")) == "succeeded"


async def test_an_approval_is_refused_at_another_upstream_and_goes_on_waiting(open_both, upstream, production):
    staging, live = await open_both(write_tool(reversible=False))
    raised, own = [(await reach.call("put_thing", {}, ANA)).data["approval_id"] for reach in (staging, live)]
    assert raised != own
    assert told(await live.desk.approve(raised, BOSS)) == "APPROVAL_REFUSED"
    assert told(await staging.desk.approve(raised, BOSS)) == "succeeded"
    assert (len(upstream.seen), len(production.seen)) == (1, 0)


async def test_a_job_is_not_run_at_another_upstream(open_both, production, monkeypatch):
    staging, live = await open_both(write_tool())
    monkeypatch.setattr(staging.jobs, "start", lambda: asyncio.sleep(0))  # as if it stopped before taking the job
    job = (await staging.call("put_thing", {}, ANA, as_job=True)).data["job_id"]
    await live.jobs.start()

    async def ended():
        return (reply := await live.jobs.get(job, ANA)).status != "pending" and reply

    assert (told(await until(ended)), production.seen) == ("CONFLICT", [])


async def test_an_unknown_write_is_not_verified_at_another_upstream(open_both, upstream, production):
    staging, live = await open_both(read_tool(), write_tool(verify={"tool": "get_thing", "receipt": "ok"}))
    upstream.answer({}, 500, times=2)
    entry = await live.desk.verify((await staging.call("put_thing", {}, ANA)).key, BOSS)
    assert (entry.state, production.seen) == ("unknown", [])


async def test_moving_the_project_or_rotating_a_token_frees_nothing(project, upstream, open_reach, tmp_path):
    project.declare(upstream.url, write_tool(), headers={"Authorization": "Bearer old-token"})
    await calls(await open_reach(), 1)
    project.declare(f"{upstream.url}/", write_tool(), headers={"Authorization": "Bearer new-token"})
    shutil.move(project.folder, tmp_path / "moved")
    async with Reach(Settings.load(tmp_path / "moved" / "reachbox.yaml")) as moved:
        assert await calls(moved, 1) == ["replayed"]


async def test_an_account_has_its_own_writes(project, upstream, open_reach):
    for account in ("test", "live"):
        project.declare(upstream.url, write_tool(), account=account)
        assert await calls(await open_reach(), 1, 1) == ["succeeded", "replayed"]


async def test_a_copy_of_a_project_with_its_own_database_asks_and_a_moved_one_replays(project, tmp_path):
    tool = write_tool(connection="db", request={"sql": "INSERT INTO things VALUES (:n)"})
    file = {"domain": "d", "connections": {"db": {"type": "sql", "access": "write", "url": "sqlite:///shop.db"}}}
    (project.tools / "d.yaml").write_text(yaml.safe_dump({**file, "tools": [tool]}))
    sqlite3.connect(project.tools / "shop.db").execute("CREATE TABLE things (n)").connection.close()

    async def insert(folder):
        async with Reach(Settings.load(folder / "reachbox.yaml")) as reach:
            return await calls(reach, 1)

    assert await insert(project.folder) == ["succeeded"]
    assert await insert(shutil.copytree(project.folder, tmp_path / "copy")) == ["APPROVAL_REQUIRED"]
    assert await insert(project.folder.rename(tmp_path / "moved")) == ["replayed"]


async def test_the_key_that_goes_upstream_is_a_uuid_that_finds_its_entry(project, upstream, open_reach):
    project.declare(upstream.url, write_tool(max_retry=1), idempotency_header="Key")
    reach = await open_reach()
    upstream.answer(status=503)
    reply = await reach.call("put_thing", {}, ANA)
    [key] = {seen.headers["key"] for seen in upstream.seen}
    assert (str(uuid.UUID(key)), uuid.UUID(key).version, len(upstream.seen)) == (key, 4, 2)
    assert (await reach.desk.entry(key, BOSS)).key == reply.key
