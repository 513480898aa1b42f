from sqlalchemy import select

from reachbox.store import NOW, Store


async def test_the_databases_time_follows_an_injected_clock(database, clock):
    async with Store(database, clock) as moved, Store(database) as plain:

        async def ahead():
            now = await moved.read(lambda db: db.scalar(select(NOW)))
            return round((now - (await plain.execute(select(NOW)))[0][0]) / 3600)

        assert await ahead() == 0
        clock.advance(7200)
        assert await ahead() == 2
