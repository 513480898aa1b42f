"""What needs a server of its own: a restart, and an allowlist."""

import httpx
import pytest
from e2b import SandboxException, SandboxState, TimeoutException
from e2b_code_interpreter import Sandbox

from reachbox.benchmarks import servers
from tests.conftest import require
from tests.server.e2b.support import Server

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    require("native")
    folder = tmp_path_factory.mktemp("e2b")
    with servers.Home(folder, {}).website() as website, Server(folder) as server:
        yield server.start(), website


async def test_the_allowlist_applies_and_a_sandbox_may_do_without_it(own, monkeypatch):
    server, website = own
    server.aim(monkeypatch, await server.key("bo"))
    fetch = servers.download(website, 5)
    assert Sandbox.create().run_code(fetch).logs.stdout == ["5\n"]

    offline = Sandbox.create(allow_internet_access=False)
    (fork,) = offline.fork()
    offline.pause()
    for sandbox in offline.connect(), fork, Sandbox.create(network={"deny_out": ["0.0.0.0/0"]}):
        assert sandbox.run_code(fetch).error.name == "URLError"
        sandbox.files.write("fetch.py", fetch)
        with pytest.raises(SandboxException, match="URLError"):
            sandbox.commands.run("python fetch.py")


async def test_paused_and_running_sandboxes_outlive_their_server(own, monkeypatch):
    server, _ = own
    server.aim(monkeypatch, key := await server.key("ana"))
    paused, running = Sandbox.create(timeout=3600), Sandbox.create(timeout=3600, metadata={"is": "running"})
    for number, sandbox in enumerate((paused, running)):
        sandbox.run_code(f"x = {number}; open('a', 'w').write('kept')")
    paused.pause()
    command, before = running.commands.run("sleep 600", background=True, timeout=0), running.get_info()
    assert "Traceback" not in server.stop()
    with pytest.raises(TimeoutException):
        command.wait()

    server.start().aim(monkeypatch, key)
    after, other = Sandbox.list().next_items()
    assert (after.state, after.end_at, other.state) == (SandboxState.RUNNING, before.end_at, SandboxState.PAUSED)
    assert "sleep" in after.metadata["reachbox.not_carried"]
    token = {"e2b-sandbox-id": running.sandbox_id, "x-access-token": running.traffic_access_token}
    assert httpx.get(f"{server.url}/files?path=a", headers=token, trust_env=False, timeout=120).text == "kept"
    for number, sandbox in enumerate((paused, running)):
        assert Sandbox.connect(sandbox.sandbox_id).run_code("x, open('a').read()").text == f"({number}, 'kept')"
