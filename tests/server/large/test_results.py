"""Files that go through a spool arrive whole over every interface, and leave nothing behind."""

import gc
import json
import os
import random
import sys
import weakref
from base64 import b64decode, b64encode

import pytest
from sqlalchemy import select

from reachbox import Caller, spool
from reachbox.server.mcp import progress
from reachbox.store.tables import jobs, ledger, loose_blobs
from tests.conftest import require
from tests.server.mcp_client import connected
from tests.server.test_mcp_files import contents, over_http, post
from tests.support.calls import until
from tests.support.server import SANDBOX, code_of, events

DATA, PAGE = random.Random(0).randbytes(400_001), "一" * 100_000
CODE = f"""
open('out', 'wb').write(open('in', 'rb').read()[::-1]); open('empty', 'w'); open('z', 'w').write('z')
class Page:
    def _repr_html_(self): return '一' * {len(PAGE)}
display(Page())
"""
RUN = {"code": CODE, "files": {"in": b64encode(DATA).decode()}}
ANA = Caller("ana", SANDBOX)


@pytest.fixture
async def served(serve):
    require("native")
    return await serve()


@pytest.fixture
def spools(monkeypatch):
    """Those that are open. Each must go with its last use, since the garbage collector may not come for hours."""
    opened, start = weakref.WeakSet(), spool._SpoolFile.__init__
    monkeypatch.setattr(spool._SpoolFile, "__init__", lambda file: start(file) or opened.add(file))
    gc.disable()
    yield opened
    gc.enable()


def check(data):
    assert {name: b64decode(text) for name, text in data["files"].items()} == {
        "empty": b"",
        "out": DATA[::-1],
        "z": b"z",
    }
    assert [(each["mime"], b64decode(each["data"]).decode()) for each in data["displays"]] == [("text/html", PAGE)]


async def rows(served, table):
    return await served.reach.store.read(lambda db: db.execute(select(table)).all())


async def ended(user, job):
    async def reply():
        answer = (await user.get(f"/v1/jobs/{job['data']['job_id']}")).json()
        return answer["status"] != "pending" and answer

    return await until(reply, 60)


async def test_every_interface_gives_the_same_files(served, spools, monkeypatch):
    ana = await served.user()
    check((await ana.post("/v1/runs", json=RUN)).json()["data"])
    async with ana.stream("POST", "/v1/runs", json=RUN | {"stream": True}) as response:
        *output, last = [event async for event in events(response)]
    check(last["data"])
    assert {"type": "display", **last["data"]["displays"][0]} in output
    async with ana.socket(max_size=None) as socket:
        for number in range(3):
            await socket.send(json.dumps({"id": number, "name": "run_code", "args": RUN}))
        for _ in range(3):
            while (event := json.loads(await socket.recv()))["type"] != "reply":
                pass
            check(event["data"])
    result = (await post(ana, "2025-11-25", "run_code", RUN)).json()["result"]
    check(result["structuredContent"]["data"])
    assert json.loads(result["content"][0]["text"]) == result["structuredContent"]
    monkeypatch.setattr(progress, "BEAT_S", 0.001)
    streamed = await post(ana, "2025-11-25", "run_code", RUN, progressToken=1)
    check(json.loads(streamed.text.rpartition("data:")[2])["result"]["structuredContent"]["data"])
    await until(lambda: not spools)


async def test_a_python_caller_gets_plain_values_and_keeps_its_arguments(served):
    heard, args = [], json.loads(json.dumps(RUN))

    async def hear(event):
        heard.append(event)

    first = await served.reach.call("run_code", args, ANA, idempotency_key="k", on_event=hear)
    again = await served.reach.call("run_code", args, ANA, idempotency_key="k")
    found = await served.reach.call("check_call", {"id": "k"}, ANA)
    for data in first.data, again.data, found.data["data"]:
        check(json.loads(json.dumps(data)))
    assert args == RUN and again.replayed and {"type": "display", **first.data["displays"][0]} in heard


async def test_a_job_keeps_its_files_out_of_its_row(served, spools):
    ana = await served.user()
    job = (await ana.post("/v1/runs", json=RUN | {"async": True})).json()
    check((await ended(ana, job))["data"])
    check((await ana.call("check_call", {"id": job["data"]["job_id"]}))["data"]["data"])
    check(json.loads(json.dumps((await served.reach.jobs.get(job["data"]["job_id"], ANA)).data)))
    assert len(str(await rows(served, jobs))) < 2000

    async def only_its_reply_is_kept():
        return sum(row.due_at > 0 for row in await rows(served, loose_blobs)) == 1

    await until(only_its_reply_is_kept)
    await until(lambda: not spools)


async def test_a_keyed_run_keeps_even_small_files_out_of_the_ledger(served):
    ana = await served.user()
    run = {"code": "import os; open('a', 'wb').write(os.urandom(30))", "idempotency_key": "k"}
    first, again = [(await ana.post("/v1/runs", json=run)).json() for _ in range(2)]
    assert again["replayed"] and again["data"] == first["data"]
    [row] = await rows(served, ledger)
    assert first["data"]["files"]["a"] not in str(row)

    (blob := served.reach.settings.blob_folder / row.reply["blob"]).write_bytes(blob.read_bytes()[:-1])
    for _ in "cut short", "gone":
        lost = (await ana.post("/v1/runs", json=run)).json()
        assert (lost["status"], lost["replayed"], code_of(lost)) == ("succeeded", True, "RESULT_WITHHELD")
        blob.unlink(missing_ok=True)

    await served.reach.store.execute(ledger.update().values(reply=first))  # as earlier releases wrote it
    assert (await ana.post("/v1/runs", json=run)).json()["data"] == first["data"]


@pytest.mark.slow
async def test_a_reply_that_storage_refuses_stays_in_the_ledger(served):
    ana, run = await served.user(), RUN | {"idempotency_key": "k"}
    served.reach.settings.blob_folder.write_text("not a folder")
    for replayed in False, True:
        reply = (await ana.post("/v1/runs", json=run)).json()
        check(reply["data"])
        assert reply["replayed"] == replayed


@pytest.mark.slow
async def test_a_reader_that_hangs_up_leaves_no_spool(served, spools):
    ana, run = await served.user(), {"code": "open('a', 'w').truncate(40_000_000)"}
    mcp = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "run_code", "arguments": run}}
    for path, body in ("/v1/runs", run), ("/v1/runs", run | {"stream": True}), ("/mcp", mcp):
        async with ana.stream("POST", path, json=body, headers={"accept": "*/*"}) as response:
            await anext(pieces := response.aiter_raw())
            assert spools
            await pieces.aclose()
    async with ana.socket(max_size=None, max_queue=1) as socket:
        await socket.send(json.dumps({"id": 1, "name": "run_code", "args": run}))
        await anext(pieces := socket.recv_streaming())
        socket.transport.abort()
        await pieces.aclose()
    await until(lambda: not spools)


@pytest.mark.parametrize("transport", ["http", pytest.param("stdio", marks=pytest.mark.slow)])
async def test_large_files_are_saved_and_read_by_their_links(served, transport):
    server = {"command": sys.executable, "args": ["-m", "reachbox", "mcp"], "env": {**os.environ}}
    text, code = 'a"\u2028😀\n' * 50_000, "open('a.txt', 'w').write(text := 'a\"\\u2028😀\\n' * 50_000)"
    code += "\nopen('b.txt', 'wb').write(text.encode() + b'\\xff')"
    async with connected(server) if transport == "stdio" else await over_http(served) as client:
        result = await client.call_tool("run_python", {"code": code, "session": "s"})
        found = [await contents(client, link.uri) for link in result.content[1:]]
        check((await client.call_tool("run_code", RUN)).structured_content["data"])
    assert found == [("text/plain", text.encode()), ("text/plain", text.encode() + b"\xff")]
