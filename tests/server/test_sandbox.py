"""Runs and workspaces over REST, and callers kept apart."""

import asyncio
import re
from base64 import b64decode, b64encode

import pytest

from tests.conftest import require
from tests.support.calls import until
from tests.support.server import code_of, events

FOREVER = "import time\nopen('half', 'w').write('x')\nprint('一\u2028二', flush=True)\ntime.sleep(60)"


async def test_a_run_takes_code_and_files_but_nothing_of_the_host(serve):
    require("native")
    served = await serve()
    ana = await served.user()
    code = "import os, sys\nopen('b', 'w').write(open('a').read() + input() + sys.argv[1] + os.environ['E'])"
    run = {"code": code, "files": {"a": b64encode(b"1").decode()}, "stdin": "2", "args": ["3"], "env": {"E": "4"}}
    reply = (await ana.post("/v1/runs", json={**run, "limits": {"memory": "128m"}, "trace_id": "t"})).json()
    assert b64decode(reply["data"]["files"]["b"]) == b"1234"
    assert [record.subject for record in await served.reach.audit.search(trace_id="t")] == ["ana"]
    failing = (await ana.post("/v1/runs", json={"code": "exit 3", "lang": "bash"})).json()
    assert (failing["status"], failing["data"]["exit_code"]) == ("succeeded", 3)
    for more in ({"data": "/srv"}, {"image": "x"}, {"allow": ["a.test"]}, {"subject": "bo"}, {"packages": ["x.whl"]}):
        assert (await ana.post("/v1/runs", json={"code": "1", **more})).status_code == 400, more
    response = await ana.post("/v1/runs", json={"code": "1", "limits": {"memory": "64g"}})
    assert "over the most allowed" in response.json()["error"]["message"]


async def test_output_streams_as_it_comes_and_hanging_up_ends_the_run(serve):
    require("native")
    served = await serve()
    ana = await served.user()
    async with ana.stream("POST", "/v1/runs", json={"code": "print(2)", "stream": True}) as response:
        *output, reply = [event async for event in events(response)]
    assert ("".join(event["text"] for event in output), reply["type"], reply["data"]["status"]) == (
        "2\n",
        "reply",
        "ok",
    )
    call = {"name": "run_python", "args": {"code": FOREVER}, "stream": True, "trace_id": "t"}
    async with ana.stream("POST", "/v1/call", json=call) as response:
        assert (await anext(events(response)))["text"].startswith("一\u2028二")
    await until(lambda: served.reach.audit.search(trace_id="t"))
    assert (await ana.get("/v1/workspace")).json()["files"] == []


async def test_files_go_in_and_out_of_a_workspace(project, serve):
    require("native")
    project.settings(sandbox={"workspace_quota": "1k"})
    ana, path = await (await serve()).user(), "/v1/workspace/销售/一 月.bin"
    assert (await ana.put(path, content=bytes(range(256)))).json() == {"path": "销售/一 月.bin", "size": 256}
    await ana.call("run_shell", {"command": "cp 销售/* page.html"})
    page = await ana.get("/v1/workspace/page.html")
    assert (page.content, page.headers["content-type"]) == (bytes(range(256)), "application/octet-stream")
    assert (await ana.delete(path)).status_code == 204
    assert (await ana.get(path)).status_code == (await ana.delete(path)).status_code == 404
    for size in (1000, 2000):
        assert (await ana.put(path, content=bytes(size))).status_code == 413
    for wrong in ("%2E%2E/x", "a%00b", "", "%2Fetc/x", "caf%E9.csv", "caf%E8.csv"):
        assert (await ana.put(f"/v1/workspace/{wrong}", content=b"x")).status_code == 400, wrong
    for method in (ana.get, ana.delete):
        assert "not valid UTF-8" in (await method("/v1/workspace/caf%E9.csv")).json()["error"]["message"]
    listed = {"files": [{"path": "page.html", "size": 256}], "used": 256, "quota": 1024}
    assert (await ana.get("/v1/workspace")).json() == (await ana.get("/v1/workspace/")).json() == listed


@pytest.mark.slow
async def test_200_callers_at_once_get_only_their_own(project, shop, serve):
    require("native")
    project.settings(sandbox={"limits": {"memory": "32m"}})  # each open session holds its whole limit
    project.add_shop(shop, annotate_order={"idempotency": {"mode": "caller"}, "max_retry": 0})
    served = await serve()
    users = [await served.user(f"user{n}") for n in range(200)]

    async def data(user, name, args=None, **more):
        reply = await user.call(name, args, **more)
        assert reply["status"] == "succeeded", reply
        return reply["data"]

    def handle_in(noted):
        return {"handle": re.search(r"handle=(.*)]", noted["note"])[1]}

    async def leave_marks(n, user):
        """Everyone uses the same path, session name and idempotency key."""
        await user.put("/v1/workspace/mine", content=f"user{n}")
        await data(user, "run_python", {"code": "assert 'me' not in dir()\nme = open('mine').read()", "session": "s"})
        note = {"order_id": f"A{351 + n}", "note": f"user{n};" * 120}
        return note, await data(user, "annotate_order", note, idempotency_key="same")

    marks = await asyncio.gather(*(leave_marks(n, user) for n, user in enumerate(users)))

    async def find_marks(n, user):
        (note, noted), (_, neighbours) = marks[n], marks[n - 1]
        assert (await data(user, "query_customer"))["id"] == f"user{n}"
        assert (await user.get("/v1/workspace/mine")).text == f"user{n}"
        assert (await data(user, "run_python", {"code": "print(me)", "session": "s"}))["stdout"] == f"user{n}\n"
        again = await user.call("annotate_order", note, idempotency_key="same")
        assert (again["replayed"], again["data"], noted["id"]) == (True, noted, note["order_id"])
        assert f";user{n};" in str(await data(user, "read_result", handle_in(noted)))
        assert code_of(await user.call("read_result", handle_in(neighbours))) == "NOT_FOUND"

    await asyncio.gather(*(find_marks(n, user) for n, user in enumerate(users)))
    assert sum(line.startswith("POST") for line in shop.state("requests")) == 200
