"""The real command, and generated requests."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import require
from tests.support.calls import SCOPES, until, write_tool
from tests.support.server import SANDBOX, User


@pytest.mark.slow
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


def test_an_empty_data_option_does_not_show_callers_the_working_folder(project, cli):
    done = cli("serve", "--port", "0", "--data", "")
    assert (done.returncode, "it is empty" in done.stderr) == (2, True)
