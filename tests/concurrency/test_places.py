import asyncio
import random

import pytest

from reachbox.concurrency.places import Places


async def test_a_free_place_goes_to_whoever_holds_fewest_and_then_round():
    places, order = Places(2), []

    async def visit(subject):
        await places.acquire(subject)
        order.append(subject)

    visits = [asyncio.create_task(visit(subject)) for subject in "aaaabbc"]
    for leaving in "abcba":
        await asyncio.sleep(0)
        places.release(leaving)
    await asyncio.gather(*visits)
    assert "".join(order) == "aabcbaa"


@pytest.mark.parametrize("seed", range(10))
async def test_places_are_never_overcommitted_and_all_come_back(seed):
    chance, places, inside, tasks = random.Random(seed), Places(3), [], []

    async def visit(subject):
        await places.acquire(subject)
        inside.append(subject)
        try:
            assert len(inside) <= 3
            for _ in range(chance.randrange(12)):
                await asyncio.sleep(0)
        finally:
            inside.remove(subject)
            places.release(subject)

    for _ in range(200):
        tasks.append(asyncio.create_task(visit(chance.choice("aaabc"))))
        if chance.random() < 0.3:
            chance.choice(tasks[-8:]).cancel()
        for _ in range(chance.randrange(3)):
            await asyncio.sleep(0)
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {type(None), asyncio.CancelledError}
    await asyncio.wait_for(asyncio.gather(*map(places.acquire, "xyz")), 30)
