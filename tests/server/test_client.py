import asyncio
import inspect
import os
import socket
from dataclasses import replace

import pytest

from reachbox import BadRequest, Caller, Client, Reach, Unavailable
from reachbox.server import listener
from tests.conftest import require
from tests.support.calls import ANA, SCOPES


@pytest.mark.parametrize("verb", ["call", "list_capabilities"])
def test_it_takes_what_reach_takes(verb):
    ours, theirs = (list(inspect.signature(getattr(interface, verb)).parameters) for interface in (Client, Reach))
    assert ours[:4] == theirs[:4] and set(ours) >= set(theirs)


async def test_it_gives_what_reach_gives(served):
    reach = served.reach
    async with Client(served.url, await reach.keys.create("app", SCOPES | {"act-as"})) as client:
        for caller in (ANA, Caller("ana", {"customers:read"}), Caller("小王", {"orders:read"}), Caller("ana")):
            assert await client.list_capabilities(caller) == await reach.list_capabilities(caller)
            for args in ({"order_id": "A1"}, {"order_id": 1}):
                replies = [
                    await interface.call("query_order", args, caller, trace_id="t") for interface in (client, reach)
                ]
                assert replace(replies[0], duration_ms=0) == replace(replies[1], duration_ms=0)
        assert await client.list_capabilities(ANA, everything=True) == await reach.list_capabilities(
            ANA, everything=True
        )
        assert (await client.call("query_order", {"order_id": {1}})).error.code == "INVALID_ARGS"


async def test_it_streams_output_and_carries_attachments(served):
    require("native")
    texts = []

    async def hear(event):
        texts.append(event.get("text", ""))

    async with Client(served.url, await served.reach.keys.create("ana", {"sandbox:run"})) as client:
        code = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()\nprint('一\\u2028二')"
        reply = await client.call("run_python", {"code": code}, on_event=hear)
    assert "".join(texts) == reply.data["stdout"] == "一\u2028二\n"
    assert reply.attachments[0].data.startswith(b"\x89PNG")


async def test_a_wrong_key_is_told(served):
    async with Client(served.url, "rbx_wrong") as client:
        assert (await client.call("query_customer")).error.code == "PERMISSION_DENIED"
        with pytest.raises(BadRequest, match="live key"):
            await client.list_capabilities()


async def test_a_lost_answer_is_unknown_and_no_connection_is_failed(upstream):
    upstream.answer(drop=True)
    upstream.answer(b"<h1>Bad gateway</h1>", 502)
    upstream.answer({"detail": "slow"}, 504)
    async with Client(upstream.url, "key") as client:
        assert [(await client.call("refund_order")).status for _ in range(3)] == ["unknown"] * 3
    assert len(upstream.seen) == 3
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        async with Client(listener.url_of(deaf), "key") as client:
            reply = await client.call("refund_order")
            assert (reply.status, reply.error.code, reply.error.retryable) == ("failed", "UNAVAILABLE", True)
            with pytest.raises(Unavailable):
                await client.list_capabilities()


async def test_files_go_to_a_workspace_and_back_as_bytes_or_paths(served, tmp_path):
    (source := tmp_path / "source").write_bytes(data := os.urandom(2_500_000))
    async with Client(served.url, await served.reach.keys.create("ana", {"sandbox:files"})) as client:
        assert await client.upload("in/表 #1?.bin", source, workspace="a b") == len(data)
        assert await client.upload(".empty", b"") == 0
        assert (await client.files(workspace="a b"), await client.files()) == (
            {"in/表 #1?.bin": len(data)},
            {".empty": 0},
        )
        assert await client.download("in/表 #1?.bin", workspace="a b") == data
        assert (await client.download("in/表 #1?.bin", tmp_path / "new/copy", workspace="a b")).read_bytes() == data
        for attempt, cause in (
            (lambda: client.download("absent", source), "absent"),
            (lambda: client.download(".empty", tmp_path), "not a file"),
            (lambda: client.download("../workspaces"), r"\.\."),
            (lambda: client.download(""), "name a file"),
            (lambda: client.upload("a", tmp_path / "absent"), "cannot read"),
            (lambda: client.upload("a", 7), "bytes to upload"),
            (lambda: client.upload(".empty/a", b""), "empty"),
            (lambda: client.upload("a", b"", workspace=""), "workspace's name"),
        ):
            with pytest.raises(BadRequest, match=cause):
                await attempt()
    assert source.read_bytes() == data


async def test_a_download_that_is_cut_off_replaces_nothing(tmp_path):
    async def half(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 4000000\r\n\r\n" + bytes(2_000_000))
        writer.close()

    (folder := tmp_path / "own").mkdir()
    (kept := folder / "kept").write_text("old")
    server = await asyncio.start_server(half, "127.0.0.1", 0)
    async with server, Client(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "k") as client:
        with pytest.raises(Unavailable):
            await client.download("a", kept)
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("kept", "old")]
