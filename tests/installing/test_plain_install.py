"""The wheel, beside only the dependencies that it declares."""

import contextlib
import json
import os
import subprocess
import sys
import zipfile

import httpx
import pytest
from hatchling.builders.wheel import WheelBuilder

from reachbox.cli import COMMANDS
from tests.installing import plain
from tests.support import ROOT

pytestmark = pytest.mark.slow

_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": _HELLO}


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(folder / "site")
    return folder / "site"


@pytest.fixture
def python(unpacked, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(unpacked))
    monkeypatch.chdir(tmp_path)
    return plain.dependencies() / "bin" / "python"


@pytest.fixture
def old_mcp(python, tmp_path, monkeypatch):
    """The real 1.x SDK comes first on the path."""
    from tests.server import mcp1

    (site := tmp_path / "old").mkdir()
    for path in mcp1.python().parents[1].glob("lib/*/site-packages/mcp*"):
        (site / path.name).symlink_to(path)
    monkeypatch.setenv("PYTHONPATH", f"{os.environ['PYTHONPATH']}{os.pathsep}{site}")


def reachbox(python, *words, **options):
    return subprocess.run([python, "-m", "reachbox", *words], capture_output=True, text=True, **options)


@contextlib.contextmanager
def serving(python):
    key = reachbox(python, "keys", "create", "ana", check=True).stdout.strip()
    command = [python, "-m", "reachbox", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if "serving on" in line).split()[-1]
            headers = {"authorization": f"Bearer {key}", "accept": "application/json, text/event-stream"}
            with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()


def test_every_command_loads(python, unpacked):
    code = (
        "import click, reachbox\nfrom reachbox.cli import COMMANDS, reachbox as group\n"
        "for name in COMMANDS:\n    print(group.get_command(click.Context(group), name).name)\nprint(reachbox.__file__)"
    )
    *names, home = subprocess.check_output([python, "-c", code], text=True).splitlines()
    assert (names, home) == ([*COMMANDS], str(unpacked / "reachbox" / "__init__.py"))


@pytest.mark.skipif(sys.platform != "linux", reason="only native needs nothing else")
def test_it_runs_a_script_and_serves_mcp(python, tmp_path):
    (tmp_path / "sum.py").write_text("print(3 + 4)")
    assert reachbox(python, "run", "sum.py").stdout == "7\n"
    with serving(python) as client:
        assert client.post("/mcp", json=INITIALIZE).json()["result"]["serverInfo"]["name"] == "reachbox"
        assert client.get("/console", follow_redirects=True).status_code == 200


@pytest.mark.usefixtures("old_mcp")
def test_beside_mcp_1_only_mcp_is_refused(python, tmp_path):
    with serving(python) as client:
        assert client.get("/v1/capabilities").status_code == 200
        refused = [client.post("/mcp", json=INITIALIZE).json()["error"]["message"]]
    refused.append(reachbox(python, "mcp", input=json.dumps(INITIALIZE)).stderr)
    code = "from reachbox.adapters import find_adapter\nfind_adapter('mcp')"
    refused.append(subprocess.run([python, "-c", code], capture_output=True, text=True).stderr)
    assert all("MCP needs the package mcp 2.4 or newer, and this environment has 1." in text for text in refused)
