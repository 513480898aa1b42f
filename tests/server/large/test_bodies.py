"""Long bodies wait for room, and only behind their own subject's."""

import asyncio
import json
import random
from base64 import b64encode

import pytest

from reachbox.server.bodies import FREE, MAX_BYTES, SHORT, BodyRoom
from tests.conftest import require
from tests.support.calls import until
from tests.support.server import code_of

TOTAL, SHARE = 40 * 2**20, 24 * 2**20


async def settle():
    for _ in range(3):
        await asyncio.sleep(0)


@pytest.mark.parametrize("seed", range(10))
async def test_room_is_bounded_and_all_comes_back(seed):
    rng, room, asked = random.Random(seed), BodyRoom(TOTAL), []
    for _ in range(200):
        if rng.random() < 0.5:
            asked.append(asyncio.create_task(room.reserve(rng.choice("abc"), rng.choice([SHORT, FREE * 3, MAX_BYTES]))))
        for task in rng.sample(asked, min(len(asked), rng.randrange(3))):
            if not task.done():
                task.cancel()
            elif not task.cancelled():
                task.result().release(rng.choice([None, FREE]))
        await settle()
        held = [task.result() for task in asked if task.done() and not task.cancelled()]
        assert sum(each.size for each in held) <= TOTAL + 3 * FREE
        assert all(sum(each.size for each in held if each.subject == name) <= SHARE for name in "abc")
    for next_done in asyncio.as_completed([task for task in asked if not task.cancelled()], timeout=30):
        (await next_done).release()
    assert (room._total, room._held, room._waiting) == (0, {}, {})


async def test_one_subject_cannot_make_another_wait_and_a_crowd_takes_turns():
    room = BodyRoom(TOTAL)
    flood = [asyncio.create_task(room.reserve("ana", SHARE // 3)) for _ in range(9)]
    await settle()
    bo, short = await room.reserve("bo", MAX_BYTES), await room.reserve("cy", FREE)
    assert not bo.waited and not short.waited
    short.release()
    late = asyncio.create_task(room.reserve("cy", SHARE // 3))
    await settle()
    flood[0].result().release()
    await settle()
    assert late.done() and not flood[3].done()
    bo.release()
    assert (await flood[3]).waited
    for task in flood:
        task.cancel()


async def test_a_body_waits_for_its_subject_s_room_over_every_interface(served):
    ana, bo, room = await served.user(), await served.user("bo"), served.relay.bodies
    held, args = await room.reserve("ana", SHARE), {"id": "x" * (FREE + 1)}
    mcp = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "check_call", "arguments": args}}
    async with ana.socket() as socket:
        waiting = asyncio.gather(
            ana.call("check_call", args),
            ana.post("/mcp", json=mcp, headers={"accept": "application/json, text/event-stream"}),
            socket.recv(),
        )
        await socket.send(json.dumps({"id": 1, "name": "check_call", "args": args}))
        await until(lambda: len(room._waiting.get("ana", ())) == 3)
        assert code_of(await bo.call("check_call", args)) == "INVALID_ARGS"
        assert code_of(await ana.call("check_call", {"id": "short"})) == "NOT_FOUND"
        held.release()
        by_rest, by_mcp, by_socket = await waiting
    replies = by_rest, by_mcp.json()["result"]["structuredContent"], json.loads(by_socket)
    assert {reply["error"]["message"] for reply in replies} == {by_rest["error"]["message"]} and "1000" in str(by_rest)
    assert (await ana.post("/v1/call", content=b"[" * (FREE + 1))).status_code == 413
    await until(lambda: not room._total)


async def test_a_run_gives_back_the_room_of_its_files_before_it_ends(served):
    require("native")
    ana, run = await served.user(), {"code": "print(flush=True); import time; time.sleep(60)", "stream": True}
    async with ana.stream("POST", "/v1/runs", json=run | {"files": {"a": b64encode(bytes(FREE)).decode()}}) as response:
        await anext(lines := response.aiter_lines())
        assert 0 < served.relay.bodies._total < SHORT
        await lines.aclose()
