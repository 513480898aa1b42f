"""The real command, its manual, and generated requests."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import require
from tests.support import ROOT
from tests.support.calls import SCOPES, until, write_tool
from tests.support.server import SANDBOX, User

MANUAL = ROOT / "docs" / "serving.md"


async def test_sigterm_lets_a_write_finish(project, upstream, serve_command, open_reach, cli):
    project.declare(upstream.url, write_tool())
    upstream.answer({"made": 1}, delay=0.5)
    reach, server = await open_reach(), serve_command("--no-sandbox")
    assert server.url.startswith("http://127.0.0.1:")
    taken = cli("serve", "--port", server.url.rpartition(":")[2])
    assert (taken.returncode, taken.stderr.count("\n")) == (125, 1) and "cannot listen" in taken.stderr
    async with User(server.url, await reach.keys.create("ana", SCOPES | SANDBOX)) as ana:
        assert (await ana.get("/v1/workspace")).status_code == 404
        writing = asyncio.create_task(ana.call("put_thing"))
        await until(lambda: upstream.seen)
        server.terminate()
        assert (await writing)["data"] == {"made": 1}
    assert (server.wait(), server.stderr.read()) == (0, "")
    assert [entry.state for entry in await reach.ledger.list()] == ["succeeded"]


async def test_the_manuals_examples_work(serve_command, open_reach, tmp_path):
    require("native")
    server, key = serve_command(), await (await open_reach()).keys.create("ana", SANDBOX)
    text = MANUAL.read_text().replace("http://127.0.0.1:8000", server.url)
    options = {"env": os.environ | {"REACHBOX_KEY": key, "no_proxy": "*"}, "cwd": tmp_path, "text": True}
    sessions = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n)*)", sessions, re.MULTILINE)
    assert len(commands) > 2
    for command, shown in commands:
        pattern = ".*".join(map(re.escape, shown.strip().split("...")))
        assert re.fullmatch(pattern, subprocess.check_output(command, shell=True, **options).strip(), re.DOTALL), (
            command
        )
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert subprocess.check_output([sys.executable, "-c", code], **options) == "succeeded 42\n\n"


@pytest.mark.slow
async def test_schemathesis_finds_no_5xx(served, tmp_path):
    require("native")
    user = await served.user("ana", SCOPES | SANDBOX | {"admin", "approvals:decide"})
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{served.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {user.key}", "--checks", "not_a_server_error"]
    command += ["--phases", "examples,fuzzing", "--max-examples", "10", "--seed", "1", "--no-color"]
    done = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 150
    assert not [call for call in served.reach.audit.counts if "INTERNAL_ERROR" in call]
