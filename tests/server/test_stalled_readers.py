"""A reader that stops reading loses its run, and later its connection."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from reachbox.server import streaming
from reachbox.server.routes import websocket
from tests.conftest import require
from tests.support.calls import until
from tests.support.server import events

ENDLESS = {"code": "while True: print('x' * 60_000)"}
CALL = {"name": "run_python", "args": ENDLESS, "trace_id": "stalled"}


@pytest.fixture
async def served(project, serve):
    require("native")
    project.settings(calls={"stall_s": 0.05}, sandbox={"backend": "native", "pool": 0})
    return await serve()


async def has_ended(served):
    await until(lambda: served.reach.audit.search(trace_id="stalled"), 60)


def socket_to(served, user):
    url = served.url.replace("http", "ws") + "/v1/ws"
    return connect(url, additional_headers={"authorization": user.headers["authorization"]}, max_size=None, proxy=None)


def check_told(reply, status):
    assert (reply["type"], reply["status"], reply["error"]["code"]) == ("reply", status, "CANCELLED")
    assert "nothing of its output was read for 0.05 s" in reply["error"]["message"]


async def test_a_stalled_reader_loses_its_run_and_is_told_why(served, monkeypatch):
    monkeypatch.setattr(streaming, "HANG_UP", 10_000)
    ana = await served.user()
    async with ana.stream("POST", "/v1/call", json=CALL | {"stream": True}) as response:
        await has_ended(served)
        *output, reply = [event async for event in events(response)]
    check_told(reply, "failed")
    assert set("".join(event["text"] for event in output).split("\n")[:-1]) == {"x" * 60_000}
    async with socket_to(served, ana) as socket:
        await socket.send(json.dumps(CALL | {"id": 1, "trace_id": "socket", "args": ENDLESS | {"session": "s"}}))
        await until(lambda: served.reach.audit.search(trace_id="socket"), 60)
        while (reply := json.loads(await socket.recv()))["type"] != "reply":
            pass
        check_told(reply, "unknown")  # the cell may have changed its variables


async def test_a_connection_that_takes_nothing_is_closed(served, monkeypatch):
    ana, ended = await served.user(), asyncio.Queue()
    monkeypatch.setattr(streaming, "HANG_UP", 0.5)  # before the run is stopped, so that there is always more to send
    for kind, name in (streaming.EventStream, "__call__"), (websocket._SocketCalls, "serve"):

        async def noting(*args, method=getattr(kind, name)):  # noqa: B008
            ended.put_nowait(await method(*args))

        monkeypatch.setattr(kind, name, noting)
    async with ana.stream("POST", "/v1/call", json=CALL | {"stream": True}):
        await asyncio.wait_for(ended.get(), 60)
        await has_ended(served)
    async with socket_to(served, ana) as socket:
        await socket.send(json.dumps(CALL | {"id": 1}))
        await asyncio.wait_for(ended.get(), 60)
        with pytest.raises(ConnectionClosed):
            while True:
                await socket.recv()


async def test_a_reader_has_not_stalled_while_it_takes_anything_at_all(served, monkeypatch):
    now, stalled = 100.0, asyncio.Event()
    monkeypatch.setattr(streaming, "time", SimpleNamespace(monotonic=lambda: now))
    reader = streaming.StreamReader(streaming.Relay(served.reach))
    with reader.awaited(stalled.set):
        await reader.send(asyncio.Queue().put, {})
        await asyncio.sleep(3 * reader.stall_s)
        assert not stalled.is_set()
        now += 1
        await asyncio.wait_for(stalled.wait(), 60)
