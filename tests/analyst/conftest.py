"""A model at work: the real server with default settings, reached through the official MCP client."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import uuid
from base64 import b64decode
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.server.mcp_client import connected


@dataclass
class Conversation:
    client: object
    workspace: str

    async def call(self, name, **args):
        """The reply's envelope, and the blocks that follow it."""
        while True:
            result = await self.client.call_tool(name, args, meta={"workspace": self.workspace})
            envelope = json.loads(result.content[0].text)
            if "preparing" not in (envelope["error"] or {}).get("message", ""):
                return envelope, result.content[1:]

    async def ok(self, name, **args):
        envelope, blocks = await self.call(name, **args)
        assert (envelope["status"], envelope["error"]) == ("succeeded", None), envelope
        return envelope["data"], blocks

    async def open(self, link):
        (contents,) = (await self.client.read_resource(link.uri)).contents
        return b64decode(contents.blob) if hasattr(contents, "blob") else contents.text.encode()


@pytest.fixture(scope="package")
def uploads():
    """What a user brings, by name."""
    from reachbox import Runner

    with Runner(pool=0) as runner:
        result = runner.run(Path(__file__).with_name("uploads.txt").read_text("utf-8"))
    assert (result.status, result.stderr) == ("ok", "")
    return result.files


@pytest.fixture(scope="package")
def server(backend, tmp_path_factory):
    home = str(tmp_path_factory.mktemp("home"))
    env = os.environ | {"REACHBOX_BACKEND": backend, "REACHBOX_STATE": f"{home}/state", "REACHBOX_CONFIG_DIR": home}
    command = [sys.executable, "-m", "reachbox"]
    key = subprocess.check_output(
        [*command, "keys", "create", "analyst", "--scope", "sandbox:run,sandbox:files"], env=env, text=True
    )
    with subprocess.Popen([*command, "serve", "--port", "0"], env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline()
            assert "serving on" in line, line
            threading.Thread(target=process.stderr.read, daemon=True).start()  # a full pipe would stop the server
            yield {"url": line.split()[-1], "headers": {"authorization": f"Bearer {key.strip()}"}}
        finally:
            process.terminate()


@pytest.fixture
def conversation(server, uploads):
    """`async with conversation("a.csv") as chat` gives a workspace of its own, with those uploads in it."""

    @contextlib.asynccontextmanager
    async def begin(*names):
        workspace = uuid.uuid4().hex
        headers = server["headers"] | {"reach-workspace": workspace}
        with httpx.Client(base_url=server["url"], headers=headers, trust_env=False, verify=False, timeout=120) as rest:
            for name in names:
                rest.put(f"/v1/workspace/{name}", content=uploads[name]).raise_for_status()
            async with connected(server | {"url": f"{server['url']}/mcp"}) as client:
                yield Conversation(client, workspace)
            rest.delete(f"/v1/workspaces/{workspace}").raise_for_status()

    return begin
