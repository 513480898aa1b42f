import json

import pytest
from websockets.exceptions import ConnectionClosedError

from tests.conftest import require
from tests.server.test_sandbox import FOREVER
from tests.support.calls import until, write_tool
from tests.support.server import code_of


async def ask(socket, message):
    await socket.send(message if isinstance(message, str) else json.dumps(message))
    return json.loads(await socket.recv())


async def test_calls_overlap_stream_and_cancel(served):
    require("native")
    ana = await served.user()
    run = {"type": "call", "id": "run", "name": "run_python", "args": {"code": FOREVER.replace("'一", "end='一")}}
    async with ana.socket() as socket:
        assert await ask(socket, run) == {"id": "run", "type": "stdout", "text": "一\u2028二"}
        read = await ask(socket, {"id": 2, "name": "query_customer", "trace_id": "t"})
        assert (read["id"], read["type"], read["data"]["id"], read["trace_id"]) == (2, "reply", "ana", "t")
        assert (await ask(socket, run))["type"] == "error"
        ended = await ask(socket, {"type": "cancel", "id": "run"})
        assert (ended["id"], ended["type"], code_of(ended)) == ("run", "reply", "CANCELLED")
        assert await served.reach.audit.search(trace_id=ended["trace_id"])
        await ask(
            socket,
            {"id": 3, "name": "call_tool", "args": {"name": "run_python", "args": run["args"]}, "trace_id": "left"},
        )
    await until(lambda: served.reach.audit.search(trace_id="left"))
    assert (await ana.get("/v1/workspace")).json()["files"] == []


async def test_a_write_that_has_begun_is_not_cancelled_but_answered(project, upstream, serve):
    project.declare(upstream.url, write_tool())
    upstream.answer({"made": 1}, delay=0.3)
    async with (await (await serve()).user()).socket() as socket:
        await socket.send(json.dumps({"id": 1, "name": "put_thing"}))
        await until(lambda: upstream.seen)
        assert (await ask(socket, {"type": "cancel", "id": 1}))["data"] == {"made": 1}


async def test_bad_messages_leave_the_socket_open_but_a_revoked_key_closes_it(served, shop):
    ana = await served.user()
    async with ana.socket() as socket:
        for wrong in ("", "hello", "[" * 9999, "[]", {"id": 1}, {"type": "cancel"}, {"id": {}, "name": "x"}):
            assert code_of(await ask(socket, wrong)) == "INVALID_ARGS"
        await served.reach.keys.revoke(ana.key)
        assert code_of(await ask(socket, {"id": 1, "name": "query_customer"})) == "PERMISSION_DENIED"
        with pytest.raises(ConnectionClosedError, match="1008"):
            await socket.recv()
    assert shop.state("requests") == []
