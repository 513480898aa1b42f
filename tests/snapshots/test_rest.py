"""The application lists, reads and deletes its caller's snapshots."""

import base64
import random

from reachbox.config.settings import Settings
from reachbox.snapshots import SessionName
from reachbox.units import GIB, MIB
from tests.conftest import require
from tests.snapshots.stored import blobs, put
from tests.support.server import code_of


async def test_snapshots_are_listed_shown_downloaded_and_deleted(serve):
    served = await serve()
    ana, node, large = await served.user(), served.reach.services.snapshots, random.Random(0).randbytes(2 * MIB + 7)
    files = {"out/二 %.html": b"<script>", "large": large, "empty": b""}
    first, second = await put(node, files=files, skipped={"db": "a connection"}), await put(node)
    url = f"/v1/snapshots/{first.id}"

    listed = (await ana.get("/v1/snapshots")).json()
    assert [each["id"] for each in listed["snapshots"]] == [second.id, first.id]
    assert (listed["used"], listed["quota"]) == (first.size + second.size, 8 * GIB)
    assert (await ana.get(f"/v1/snapshots?after={second.id}")).json()["snapshots"] == listed["snapshots"][1:]
    assert (await ana.get("/v1/snapshots?limit=1")).json()["snapshots"] == listed["snapshots"][:1]
    assert (await ana.get(url)).json() == listed["snapshots"][1] | {"files": 3, "skipped": {"db": "a connection"}}
    sizes = [{"path": path, "size": len(files[path])} for path in sorted(files)]
    assert (await ana.get(f"{url}/files")).json() == {"files": sizes}
    for path, data in files.items():
        response = await ana.get(f"{url}/files/{path.replace('%', '%25')}")
        assert (response.content, response.headers["content-type"]) == (data, "application/octet-stream")
    part = await ana.get(f"{url}/files/large", headers={"range": f"bytes={MIB - 20}-{2 * MIB}"})
    assert (part.status_code, part.content) == (206, large[MIB - 20 : 2 * MIB + 1])
    for path, status in {"out": 404, "absent": 404, "%2e%2e/a": 400, "%ff": 400}.items():
        assert (await ana.get(f"{url}/files/{path}")).status_code == status

    (Settings.load().blob_folder / f"{first.id}.files").write_bytes(b"")
    damaged = await ana.get(f"{url}/files/large")
    assert (damaged.status_code, "is damaged" in damaged.text) == (409, True)
    assert [(await ana.delete(url)).status_code for _ in range(2)] == [204, 404]


async def test_only_its_subject_with_the_scopes_reaches_a_snapshot_and_it_expires(serve, clock):
    served = await serve(clock=clock)
    ana, bo, node = await served.user(), await served.user("bo"), served.reach.services.snapshots
    runs_only, files_only = await served.user("ana", {"sandbox:run"}), await served.user("ana", {"sandbox:files"})
    own, asleep = [await put(node, files={"a": b"1"}, name=name) for name in (None, SessionName("", "chat"))]

    for method, end in ("GET", ""), ("DELETE", ""), ("GET", "/files"), ("GET", "/files/a"):
        for user, snapshot_id in (bo, own.id), (ana, asleep.id), (ana, "%00"):
            response = await user.request(method, f"/v1/snapshots/{snapshot_id}{end}")
            assert (response.status_code, code_of(response)) == (404, "NOT_FOUND")
        for user in (files_only, runs_only) if end else (files_only,):
            assert (await user.request(method, f"/v1/snapshots/{own.id}{end}")).status_code == 403
    assert (await files_only.get("/v1/snapshots")).status_code == 403
    assert [len((await user.get("/v1/snapshots")).json()["snapshots"]) for user in (ana, bo)] == [1, 0]

    clock.advance(7 * 86400 + 1)
    assert (await ana.get(f"/v1/snapshots/{own.id}")).status_code == 404
    await node.collect()
    assert blobs() == []


async def test_a_bare_run_starts_from_a_snapshot_of_a_session(serve):
    async def run(user, code, **more):
        return await user.post("/v1/runs", json={"code": code, "snapshot": taken["id"], **more})

    require("native")
    served = await serve()
    ana, bo, node = await served.user(), await served.user("bo"), served.reach.services.snapshots
    code = "rows = [1]; lazy = (n for n in rows); open('a', 'w').write('kept')"
    await ana.call("run_python", {"code": code, "session": "s"})
    taken = (await ana.post("/v1/sessions/s/snapshot")).json()["data"]
    await ana.delete("/v1/sessions/s")

    for _ in range(2):
        data = (await run(ana, "rows.append(2); open('b', 'w').write(open('a').read()); rows")).json()["data"]
        assert (data["value"], [*data["not_restored"]]) == ("[1, 2]", ["lazy"])
        assert data["files"] == {"b": base64.b64encode(b"kept").decode()}
    assert (await run(ana, "while True: pass", limits={"timeout": 0.1})).json()["data"]["status"] == "timeout"
    assert (await run(ana, "", limits={"memory": "9g"})).status_code == 400
    asleep = await put(node, name=SessionName("", "chat"))
    for response in await run(bo, ""), await run(ana, "", snapshot=asleep.id), await run(ana, "", snapshot=""):
        assert (response.status_code, code_of(response)) == (404, "NOT_FOUND")

    node.state_file(await node.get("ana", taken["id"])).write_bytes(b"")
    refused = await run(ana, "print(1)")
    assert (refused.status_code, "is damaged" in refused.json()["error"]["message"]) == (400, True)
    assert (await ana.get(f"/v1/snapshots/{taken['id']}/files/a")).text == "kept"
