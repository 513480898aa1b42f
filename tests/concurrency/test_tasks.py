import asyncio

from reachbox.concurrency.tasks import Periodic


async def test_a_chore_goes_on_after_it_fails_and_stops_at_the_close():
    errors, turns, third = [], [], asyncio.Event()

    async def chore():
        turns.append(len(turns))
        if len(turns) == 3:
            third.set()
        if len(turns) == 1:
            raise OSError("once")

    periodic = Periodic(errors.append)
    periodic.every(0, chore)
    await third.wait()
    await periodic.aclose()
    done = len(turns)
    for _ in range(10):
        await asyncio.sleep(0)
    assert ([str(error) for error in errors], len(turns)) == (["once"], done)


async def test_a_chore_can_be_woken_before_its_time():
    wake, done = asyncio.Event(), asyncio.Queue()
    periodic = Periodic(print)
    periodic.every(3600, lambda: done.put(1), wake)
    for _ in range(2):
        wake.set()
        await done.get()
    await periodic.aclose()
    assert done.empty()
