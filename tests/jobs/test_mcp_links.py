"""MCP on servers whose runs happen on a worker."""

import pytest

from tests.conftest import require
from tests.server.mcp_client import connected

pytestmark = pytest.mark.slow


async def test_one_server_reports_progress_and_another_reads_the_link(cluster):
    require("native")
    cluster.configure(runs="workers")
    *servers, _ = await cluster.start("serve", "serve", "worker")
    headers = {"authorization": f"Bearer {(await cluster.user(servers[0])).key}"}
    heard = []

    async def listen(*beat):
        heard.append(beat)

    async with connected({"url": f"{servers[0].url}/mcp", "headers": headers}) as client:
        command = {"command": "sleep 1.2; echo made > a.txt"}
        result = await client.call_tool("run_shell", command, progress_callback=listen, meta={"workspace": "chat"})
    async with connected({"url": f"{servers[1].url}/mcp", "headers": headers}) as client:
        (held,) = (await client.read_resource(result.content[1].uri)).contents
    assert heard and held.text == "made\n"
