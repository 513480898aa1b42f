import asyncio

from reachbox.concurrency.events import EventBuffer


async def drained(buffer):
    buffer.end()
    events = []
    while (event := await buffer.take()) is not None:
        events.append(event)
    return events


async def blocked_writer(buffer, size=0):
    for number in range(16):
        await buffer.put(number, size)
    writer = asyncio.create_task(buffer.put(16, size))
    await asyncio.sleep(0)
    assert not writer.done()
    return writer


async def test_a_writer_waits_for_its_reader_and_loses_nothing():
    writer = await blocked_writer(buffer := EventBuffer())
    assert await buffer.take() == 0
    await writer
    assert (await drained(buffer), buffer.overflowed) == ([*range(1, 17)], False)


async def test_a_writer_whose_reader_has_left_goes_on_and_fills_only_the_room():
    writer = await blocked_writer(buffer := EventBuffer(room=200), size=10)
    buffer.stop_waiting()
    await writer
    for number in range(17, 30):
        await buffer.put(number, 10)
    assert (await drained(buffer), buffer.overflowed) == ([*range(20)], True)
