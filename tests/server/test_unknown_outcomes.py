"""What verify may conclude, what it says when it cannot, and that nothing which waits is left off a list."""

import asyncio
import json

import pytest
from sqlalchemy import insert, select

from reachbox.store.tables import inbox, ledger
from tests.support.calls import ANA, BOSS, read_tool, until, write_tool

VERIFIED = read_tool(), write_tool(verify={"tool": "get_thing", "receipt": "id"})


@pytest.mark.parametrize(
    ("answer", "status", "finding"),
    [({}, 500, "could not be asked"), ([], 200, "does not show it so far"), ([{"x": 1}], 200, "does not say whether")],
)
async def test_every_interface_says_why_it_is_still_unknown(answer, status, finding, project, upstream, serve, cli):
    project.declare(upstream.url, *VERIFIED, breaker={"failures": 99})
    upstream.answer(drop=True)
    upstream.answer(answer, status, times=9)
    served = await serve(toolsets=[])
    ana, boss = await served.user(), await served.user("boss", {"approvals:decide"})
    first = await ana.call("put_thing")
    key, origin = first["key"], {"origin": served.url}
    [item] = await served.reach.desk.items(BOSS)
    await boss.post("/console/sign-in", data={"key": boss.key}, headers=origin)
    said = {
        "call": first["error"]["message"],
        "repeat": (await ana.call("put_thing"))["error"]["message"],
        "check_call": (await ana.call("check_call", {"id": key}))["data"]["error"]["message"],
        "REST": (await boss.post(f"/v1/ledger/{key}/verify")).json()["error"]["message"],
        "console": (await boss.post(f"/console/inbox/{item.id}", data={"action": "verify"}, headers=origin)).text,
    }
    if status == 500:
        said["command"] = (await asyncio.to_thread(cli, "ledger", "verify", key)).stdout
        assert "does not show" not in said["console"]
    assert [interface for interface, text in said.items() if finding not in text] == []


async def test_an_earlier_writes_effect_does_not_settle_a_later_one(database, project, upstream, open_reach):
    project.declare(upstream.url, *VERIFIED)
    reach = await open_reach()
    await reach.call("put_thing", {"n": 1}, ANA)
    upstream.answer(drop=True)
    upstream.answer([{"id": "R1"}])
    lost = await reach.call("put_thing", {"n": 2}, ANA)
    assert (lost.status, "another call like it" in lost.error.message) == ("unknown", True)
    upstream.answer([{"id": "R1"}, {"id": "R2"}])
    assert (await reach.desk.verify(lost.key, BOSS)).state == "succeeded"


async def test_the_upstreams_late_answer_corrects_a_wrong_settlement(project, upstream, open_reach):
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    upstream.answer({"id": 1}, delay=0.5)
    call = asyncio.create_task(reach.call("put_thing", {}, ANA))
    await until(lambda: upstream.seen)
    await reach.store.write(lambda db: db.execute(ledger.update().values(lease_until=0)).close())
    await reach.desk.settle((await reach.desk.items(BOSS))[0].id, BOSS, succeeded=False)
    assert (await call).status == "succeeded"
    assert ((await reach.call("put_thing", {}, ANA)).data, len(upstream.seen)) == ({"id": 1}, 1)


async def multiply(reach, table, name, times):
    """Makes copies of the table's one row, all of the same moment."""

    def copy(db):
        row = db.execute(select(table)).one()._asdict()
        db.execute(insert(table), [{**row, **dict.fromkeys(name, f"copy{n}")} for n in range(times - 1)])

    await reach.store.write(copy)


async def test_every_unknown_write_is_verified_in_the_background(project, upstream, open_reach, monkeypatch):
    project.declare(upstream.url, *VERIFIED)
    upstream.answer(drop=True)
    upstream.answer([], times=500)
    reach = await open_reach()
    await reach.call("put_thing", {}, ANA)
    await multiply(reach, ledger, ["key", "trace_id"], 205)
    monkeypatch.setattr("reachbox.lifecycle.VERIFY_S", 0.01)
    await open_reach()
    await until(lambda: len({seen.headers["x-trace-id"] for seen in upstream.seen}) == 205, 30)


async def test_all_that_waits_is_listed_and_every_list_pages(database, project, upstream, serve, cli):
    project.declare(upstream.url, write_tool(), write_tool("pay", reversible=False))
    served = await serve(toolsets=[])
    reach, boss = served.reach, await served.user("boss", {"approvals:decide"})
    for name in ("put_thing", "pay"):
        await reach.call(name, {}, ANA)
    await multiply(reach, ledger, ["key"], 230)
    await multiply(reach, inbox, ["id", "slot"], 230)
    assert len(await reach.desk.items(BOSS)) == len((await boss.get("/v1/approvals")).json()) == 230

    for url, name in (("/v1/ledger", "key"), ("/v1/approvals?limit=100", "id"), ("/v1/approvals?state=all", "id")):
        names = []
        while url:
            response = await boss.get(url)
            names += [row[name] for row in response.json()]
            url = response.links.get("next", {}).get("url")
        assert len(names) == len(set(names)) == 230
    assert (await boss.get("/v1/ledger?after=nothing")).status_code == 400

    if not database:
        assert len(json.loads(cli("approvals", "list", "--json").stdout)) == 230
        first = cli("ledger", "list", "--json")
        rest = cli("ledger", "list", "--json", *first.stderr.split()[-2:])
        assert (len(json.loads(first.stdout)), len(json.loads(rest.stdout)), rest.stderr) == (200, 30, "")
