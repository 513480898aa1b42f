"""What an MCP client gets of a run: links to its files, its images, and its progress."""

import json
import os
import sys
from base64 import b64decode

import pytest
from mcp.shared.exceptions import MCPError

from reachbox.server.mcp import progress
from reachbox.tools.sandbox import file_links
from tests.conftest import require
from tests.server.mcp_client import connected

MAKES = r"mkdir -p out; printf 'a,b\r\n' > 'out/报告 #1?.csv'; printf 'PK\377' > a.xlsx; printf '\351' > west.txt"
MADE = {
    "a.xlsx": ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", b"PK\xff"),
    "west.txt": ("text/plain", b"\xe9"),
    "out/报告 #1?.csv": ("text/csv", b"a,b\r\n"),
}


@pytest.fixture
async def served(serve):
    require("native")
    return await serve()


async def over_http(served, subject="ana", scopes=("sandbox:run", "sandbox:files"), **headers):
    key = await served.reach.keys.create(subject, set(scopes))
    return connected({"url": f"{served.url}/mcp", "headers": {"authorization": f"Bearer {key}", **headers}})


async def contents(client, uri, **options):
    (held,) = (await client.read_resource(uri, **options)).contents
    return held.mime_type, held.text.encode() if hasattr(held, "text") else b64decode(held.blob)


async def post(user, version, name, arguments, **meta):
    params = {"name": name, "arguments": arguments, "_meta": meta}
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": version}
    return await user.post(
        "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, headers=headers
    )


async def test_a_link_is_read_by_its_subject_in_its_workspace(served):
    async with await over_http(served) as client:
        result = await client.call_tool("run_shell", {"command": MAKES}, meta={"workspace": "chat/1"})
        given = {link.name: link for link in result.content[1:]}
        assert {name: await contents(client, link.uri) for name, link in given.items()} == MADE
        assert all((link.mime_type, link.size) == (MADE[name][0], len(MADE[name][1])) for name, link in given.items())
        assert len(result.structured_content["data"]["files"]) == 3
        named = given["a.xlsx"].uri
        plain = (await client.call_tool("write_file", {"path": "a.xlsx", "content": "own"})).content[1].uri
        assert (await contents(client, plain))[1] == b"own"
        assert [each.uri for each in (await client.list_resources()).resources] == [plain]
        for made_up in (named.replace("a.xlsx", "west.txt"), named.partition("&")[0], f"{plain}/../../etc/passwd"):
            with pytest.raises(MCPError):
                await client.read_resource(made_up)
        asked = await client.call_tool("read_result", {"handle": named})
        assert "read_file with the path 'a.xlsx'" in asked.content[0].text
    async with await over_http(served, **{"reach-workspace": "chat/1"}) as client:
        assert await contents(client, named) == MADE["a.xlsx"]
        assert {each.name for each in (await client.list_resources()).resources} == {*MADE}
    others = [{"subject": "bo"}, {"scopes": ["sandbox:run"]}, {"reach-workspace": "chat/2"}]
    for other in others:
        async with await over_http(served, **other) as client:
            assert not (await client.list_resources()).resources
            for uri in (named, plain):
                with pytest.raises(MCPError):
                    await client.read_resource(uri)


@pytest.mark.slow
async def test_links_are_bounded_and_the_list_has_every_file(served, monkeypatch):
    monkeypatch.setattr(file_links, "MAX_BYTES", 10)
    monkeypatch.setattr(file_links, "LISTED", 50)
    async with await over_http(served) as client:
        result = await client.call_tool("run_shell", {"command": "touch {10..69}; seq 99 > 0"})
        assert [link.name for link in result.content[1:]] == [str(number) for number in range(10, 30)]
        assert "20 of its 61 files" in result.structured_content["notes"][0]
        first = await client.list_resources()
        second = await client.list_resources(cursor=first.next_cursor)
        assert (len(first.resources), len(second.resources), second.next_cursor) == (50, 11, None)
        with pytest.raises(MCPError, match="at most"):
            await client.read_resource(first.resources[0].uri)


@pytest.mark.slow
async def test_an_image_comes_without_structured_content_and_an_old_client_gets_no_link(served):
    user = await served.user()
    code = "from PIL import Image\nImage.new('L', (9, 9)).save('a.png')"
    for version, kinds in (("2025-06-18", ["text", "image", "resource_link"]), ("2025-03-26", ["text", "image"])):
        result = (await post(user, version, "run_python", {"code": code})).json()["result"]
        assert [block["type"] for block in result["content"]] == kinds and "structuredContent" not in result
        assert json.loads(result["content"][0]["text"])["data"]["files"][0]["path"] == "a.png"
    code = "class Page:\n def _repr_html_(self): return '<b>Large</b>'\ndisplay(Page())"
    assert (await user.call("run_python", {"code": code}))["attachments"][0]["mime"] == "text/html"
    result = (await post(user, "2025-06-18", "run_python", {"code": code})).json()["result"]
    assert len(result["content"]) == 1 and "structuredContent" in result


async def test_only_a_call_that_lasts_becomes_a_stream_of_progress(served, monkeypatch):
    user, command = await served.user(), {"command": "sleep 0.2; printf '\u2028'"}
    monkeypatch.setattr(progress, "BEAT_S", 600)
    short = await post(user, "2025-11-25", "run_shell", command, progressToken=0)
    assert short.headers["content-type"] == "application/json"
    monkeypatch.setattr(progress, "BEAT_S", 0.02)
    long = await post(user, "2025-11-25", "run_shell", command, progressToken=0)
    assert long.headers["content-type"] == "text/event-stream"
    *beats, last = (json.loads(line[5:]) for line in long.text.splitlines() if line.startswith("data:"))
    assert [(beat["params"]["progressToken"], beat["params"]["progress"]) for beat in beats] == [
        (0, number) for number in range(1, max(len(beats), 1) + 1)
    ]
    assert last["result"]["structuredContent"]["data"]["stdout"] == "\u2028"
    assert (await post(user, "2025-11-25", "run_shell", command)).headers["content-type"] == "application/json"


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_official_client_hears_progress_and_reads_links(served, transport):
    server = {"command": sys.executable, "args": ["-m", "reachbox", "mcp", "--workspace", "w"], "env": {**os.environ}}
    heard = []

    async def listen(*beat):
        heard.append(beat)

    async with connected(server) if transport == "stdio" else await over_http(served) as client:
        result = await client.call_tool("run_shell", {"command": f"sleep 1.5; {MAKES}"}, progress_callback=listen)
        assert {link.name: await contents(client, link.uri) for link in result.content[1:]} == MADE
    assert heard[0][:2] == (1, None) and heard[0][2].startswith("Running for")


@pytest.mark.slow
async def test_links_can_be_turned_off(project, serve):
    project.settings(sandbox={"backend": require("native"), "file_links": 0})
    user = await (await serve()).user()
    result = (await post(user, "2025-11-25", "write_file", {"path": "a", "content": ""})).json()["result"]
    assert len(result["content"]) == 1 and "notes" not in result["structuredContent"]
