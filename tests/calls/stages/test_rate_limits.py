"""What one subject's calls leave for the others."""

import asyncio
import threading

from reachbox import Caller
from reachbox.adapters.base.threads import Threads
from reachbox.calls.spec import ConnectionSpec
from tests.support.calls import ANA, read_tool, until

BO, CY = (Caller(name, ANA.scopes) for name in ("bo", "cy"))


async def test_each_subject_has_its_own_rate_and_a_refusal_takes_nothing_from_the_shared_one(
    project, upstream, open_reach, database, clock
):
    tools = read_tool(rate="5/d", rate_per_subject="2/d"), read_tool("other")
    project.declare(upstream.url, *tools, rate_per_subject="3/d")
    reach = await open_reach(clock=clock)

    async def passes(name, *callers):
        replies = [await reach.call(name, {}, caller) for caller in callers]
        assert {reply.error.code for reply in replies if reply.error} <= {"RATE_LIMITED"}
        return [not reply.error for reply in replies]

    assert await passes("get_thing", ANA, ANA, ANA, ANA) == [True, True, False, False]
    assert await passes("get_thing", BO, BO, BO, CY, CY) == [True, True, False, True, False]
    assert await passes("other", ANA, ANA, CY) == [True, False, True]
    clock.advance(86400)
    assert await passes("get_thing", ANA, ANA, ANA) == [True, True, False]


async def test_subjects_take_turns_at_a_tools_concurrency(project, upstream, open_reach):
    project.declare(upstream.url, read_tool(concurrency=1))
    reach, order = await open_reach(), []

    async def call(caller):
        assert (await reach.call("get_thing", {}, caller)).status == "succeeded"
        order.append(caller.subject)

    await asyncio.gather(*map(call, [ANA] * 12 + [BO]))
    assert order.index("bo") <= 2


async def test_subjects_take_turns_at_a_connections_threads_and_one_that_was_given_up_stays_taken():
    threads, order, free = Threads(ConnectionSpec(type="sql", access="read", concurrency=1)), [], threading.Event()
    stuck = asyncio.create_task(threads.start(lambda: order.append("stuck") or free.wait(60), "ana"))
    await until(lambda: order)
    stuck.cancel()
    rest = [asyncio.create_task(threads.start(lambda who=who: order.append(who), who)) for who in ("ana", "ana", "bo")]
    await asyncio.wait([stuck])
    free.set()
    await asyncio.gather(*rest)
    threads.close()
    assert order == ["stuck", "ana", "bo", "ana"]
