import asyncio

import pytest
from sqlalchemy import func, select

from reachbox import Caller
from reachbox.store.tables import alerts, audit, inbox, ledger, run_records, tool_periods
from tests.conftest import require
from tests.support.calls import ANA, BO, BOSS, read_tool, schema, until, write_tool

YEAR = 365 * 86400


async def column(reach, query):
    return await reach.store.read(lambda db: db.scalars(query).all())


async def test_old_history_goes_and_what_still_blocks_a_call_stays(project, upstream, open_reach, database):
    project.settings(retention={"days": 1, "size": 1})
    forever, decade = ({"mode": "key", "fields": ["n"], "window": window} for window in ("forever", "3650d"))
    names = ("spent", "refused", "unknown")
    special = write_tool("forever", idempotency=forever), write_tool("live", idempotency=decade)
    special += (write_tool("running", timeout_s=50),)
    project.declare(upstream.url, *map(write_tool, names), *special, write_tool("waiting", reversible=False))
    reach = await open_reach()
    for name in ("spent", "forever", "live", "waiting"):
        await reach.call(name, {}, ANA)
    for name, status in (("refused", 400), ("unknown", 500)):
        upstream.answer(status=status)
        await reach.call(name, {}, ANA)
    upstream.answer({}, delay=45)
    running = asyncio.create_task(reach.call("running", {}, ANA))
    await until(lambda: len(upstream.seen) == 6)

    def age(db):
        ended = ledger.update().where(ledger.c.state != "pending")
        db.execute(ended.values(lease_until=ledger.c.lease_until - YEAR))
        db.execute(ledger.update().values(created_at=0, expires_at=ledger.c.expires_at - YEAR))
        db.execute(inbox.update().values(created_at=0))

    await reach.store.write(age)
    await reach.retention.prune()
    assert {entry.tool for entry in await reach.ledger.list()} == {"forever", "live", "unknown", "running"}
    assert {item.tool for item in await reach.desk.items(BOSS)} == {"waiting", "unknown"}
    assert await column(reach, select(audit.c.id).where(audit.c.tool == "spent")) == []
    again = [await reach.call(name, {}, ANA) for name in ("forever", "live", "unknown")]
    assert ([reply.status for reply in again], len(upstream.seen)) == (["succeeded", "succeeded", "unknown"], 6)
    running.cancel()
    await asyncio.wait([running])


async def test_age_prunes_exactly_the_old_rows(project, upstream, open_reach, database, clock):
    project.settings(retention={"days": 1}, calls={"audit_reads": 1})
    project.declare(upstream.url, read_tool())
    reach = await open_reach(clock=clock)
    for hours in 0, 13, 13:
        clock.advance(hours * 3600)
        await reach.call("get_thing", {}, ANA)
    await reach.audit.flush()
    await reach.audit.stats.flush()
    await reach.retention.prune()
    assert await column(reach, select(audit.c.id).order_by(audit.c.id)) == [2, 3]
    assert len(await column(reach, select(tool_periods.c.at))) == 4  # the minute and the hour of each


async def test_size_prunes_the_oldest_rows_and_no_more(project, open_reach, database):
    project.settings(retention={"size": "100k"})
    reach = await open_reach()
    rows = [{"id": n, "at": reach.store.clock.now() - 3000 + n, "kind": "k", "message": "x" * 941} for n in range(2500)]
    await reach.store.write(lambda db: db.execute(alerts.insert(), rows).close())
    for _ in range(2):
        await reach.retention.prune()
        assert await column(reach, select(alerts.c.id).order_by(alerts.c.id)) == [*range(2400, 2500)]  # 1 KiB each


async def test_a_flood_of_errors_pushes_out_no_alert_or_figure(project, upstream, open_reach, database):
    project.settings(retention={"size": "10k"})
    project.declare(upstream.url, read_tool())
    reach = await open_reach()
    reach.alerts.send("test", "an early alert")
    await reach.call("get_thing", {}, ANA)
    for _ in range(40):
        await reach.call("no_such_tool", {}, ANA)
    for waiting in reach.alerts, reach.audit, reach.audit.stats:
        await waiting.flush()
    await reach.retention.prune()
    assert 8 <= len(await reach.audit.search()) < 20
    assert [alert.message for alert in await reach.alerts.recent()] == ["an early alert"]
    assert len(await column(reach, select(tool_periods.c.at))) == 2


async def test_a_run_is_history_and_not_a_write(project, open_reach):
    require("native")
    project.settings(retention={"size": 1})
    reach = await open_reach()
    assert (await reach.call("run_shell", {"command": "touch a"}, Caller("ana", {"sandbox:run"}))).status == "succeeded"
    assert await reach.audit.search()
    await reach.retention.prune()
    assert await reach.audit.search() == []


async def test_an_open_reach_prunes_by_itself(project, open_reach, monkeypatch, clock):
    monkeypatch.setattr("reachbox.lifecycle.PRUNE_S", 0.05)
    reach = await open_reach(clock=clock)
    await reach.call("no_such_tool", {}, ANA)
    assert await reach.audit.search()
    clock.advance(YEAR)

    async def emptied():
        return await column(reach, select(func.count(audit.c.id))) == [0]

    assert await until(emptied)


async def test_runs_figures_push_out_only_older_runs(project, upstream, open_reach, database):
    require("native")
    project.settings(retention={"size": "8m"})
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    earlier = [await reach.call(name, {}, BO) for name in ("put_thing", "no_such_tool")]
    for n in range(3):
        code = f"import os; open('{n}.png', 'wb').write(b'\\x89PNG\\r\\n\\x1a\\n' + os.urandom(3_000_000))"
        await reach.call("run_python", {"code": code}, Caller("ana", {"sandbox:run"}))
    await reach.toolsets[0].runtime.records.flush()
    await reach.audit.flush()
    await reach.retention.prune()
    assert [record.trace_id for record in await reach.audit.search(subject="bo")] == [r.trace_id for r in earlier[::-1]]
    assert await column(reach, select(run_records.c.id).order_by(run_records.c.id)) == [2, 3]


@pytest.mark.parametrize("flood", ["reads", "errors", "replays", "blocked repeats", "huge writes"])
async def test_no_flood_pushes_out_a_write_or_a_decision(project, upstream, open_reach, database, flood):
    project.settings(retention={"size": "10k"}, calls={"audit_reads": 1})
    tools = write_tool(), write_tool("pay", reversible=False), read_tool(params_schema=schema(n={}))
    project.declare(upstream.url, *tools)
    reach, large = await open_reach(), {f"field{n}": "x" * 300 for n in range(10)}
    await reach.desk.approve((await reach.call("pay", {}, BO)).data["approval_id"], BOSS)
    for n, status in enumerate([500, 400]):
        upstream.answer(status=status)
        await reach.call("put_thing", {"n": n}, BO)
    upstream.answer({}, 500 if flood == "blocked repeats" else 200)
    name = {"reads": "get_thing", "errors": "no_such_tool"}.get(flood, "put_thing")
    for n in range(12):
        await reach.call(name, {"n": {**large, "n": n * (flood == "huge writes")}}, ANA)
    await reach.audit.flush()
    await reach.retention.prune()
    kept = [(record.tool, record.status) for record in await reach.audit.search() if record.subject != "ana"]
    writes = {("pay", "succeeded"), ("put_thing", "unknown"), ("put_thing", "failed"), ("desk.approve", "succeeded")}
    assert set(kept) >= writes
    assert len(await reach.audit.search(subject="ana")) in ([12] if flood == "huge writes" else range(5))


async def test_pruning_never_makes_an_overwritten_value_look_as_if_it_held(project, upstream, open_reach, database):
    request, params = {"method": "PUT", "path": "/things/{id}"}, schema("id", n={})
    lasting = write_tool("set_for_good", idempotency={"mode": "key", "window": "forever"})
    project.declare(
        upstream.url, *({**tool, "request": request, "params_schema": params} for tool in (lasting, write_tool()))
    )
    reach = await open_reach()
    for name, n in ("set_for_good", 1), ("put_thing", 2), ("put_thing", 3):
        await reach.call(name, {"id": "a", "n": n}, ANA)
    aged = {name: ledger.c[name] - YEAR for name in ("created_at", "ended_at", "expires_at", "lease_until")}
    await reach.store.execute(ledger.update().values(aged))
    await reach.retention.prune()
    assert [entry.args["n"] for entry in await reach.ledger.list()] == [3, 1]
    assert not (await reach.call("set_for_good", {"id": "a", "n": 1}, ANA)).replayed
