import asyncio
import time

from sqlalchemy import Column, Double, Integer, MetaData, Table, Text, func, select

from reachbox.bench.audit import filled
from reachbox.store.observing import tool_periods
from reachbox.store.tables import audit, inbox, ledger
from tests.calls.fixtures import ANA, BOSS, until, write_tool

YEAR = 365 * 86400


async def column(reach, query):
    return await reach.store.read(lambda db: db.scalars(query).all())


async def test_old_history_goes_and_what_still_blocks_a_call_stays(project, upstream, open_reach, database):
    project.settings(retention={"days": 1, "size": 1})
    forever, decade = ({"mode": "key", "window": window} for window in ("forever", "3650d"))
    names = ("spent", "refused", "unknown", "running")
    special = write_tool("forever", idempotency=forever), write_tool("live", idempotency=decade)
    project.declare(upstream.url, *map(write_tool, names), *special, write_tool("waiting", reversible=False))
    reach = await open_reach()
    for name in ("spent", "forever", "live", "waiting"):
        await reach.call(name, {}, ANA)
    for name, status in (("refused", 400), ("unknown", 500)):
        upstream.answer(status=status)
        await reach.call(name, {}, ANA)
    upstream.answer({}, delay=4)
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


async def test_age_prunes_exactly_the_old_rows(project, open_reach, database):
    project.settings(retention={"days": 0.25})
    reach = await open_reach()
    await filled(reach.store, 2000)
    await reach.retention.prune()
    times = await column(reach, select(audit.c.at))
    assert 498 <= len(times) <= 500
    assert min(times + await column(reach, select(tool_periods.c.at))) > time.time() - 86400 / 4 - 60


async def test_size_prunes_the_oldest_rows_of_a_registered_table_too(project, open_reach, database):
    project.settings(retention={"size": "100k"})
    reach, now = await open_reach(), time.time()
    notes = Table("notes", MetaData(), Column("id", Integer, primary_key=True), Column("at", Double), Column("t", Text))
    await reach.store.write(notes.create)
    rows = [{"id": n, "at": now - 3000 + n, "t": "x" * 1000} for n in range(2500)]
    await reach.store.write(lambda db: db.execute(notes.insert(), rows).close())
    reach.retention.register(notes.c.at, notes.c.id != 0)
    for _ in range(2):
        await reach.retention.prune()
        assert await column(reach, select(notes.c.id).order_by(notes.c.id)) == [0, *range(2401, 2500)]


async def test_an_open_reach_prunes_by_itself(project, open_reach, monkeypatch):
    monkeypatch.setattr("reachbox.reach.PRUNE_S", 0.05)
    project.settings(retention={"days": 0.001})
    reach = await open_reach()
    await filled(reach.store, 50)

    async def emptied():
        return await column(reach, select(func.count(audit.c.id))) == [0]

    assert await until(emptied)
