"""Each integration with a runner that has a server."""

import pytest

from reachbox import Runner
from tests.integrations.test_deepagents import sandbox_of
from tests.integrations.test_inspect import sandboxes
from tests.integrations.test_smolagents import executor_of

pytestmark = pytest.mark.slow


@pytest.fixture
def remote(server):
    with Runner(server=server.main_url, key=server.ana) as runner:
        yield runner


def test_deepagents(remote):
    with sandbox_of(remote) as sandbox:
        assert sandbox.execute("echo north > a.txt").exit_code == sandbox.execute("true", timeout=0).exit_code == 0
        assert sandbox.session.run("open('a.txt').read()").value == "'north\\n'"
        data = bytes(range(256)) * 20_000
        sandbox.upload_files([("/tmp/large", data)])
        assert sandbox.download_files(["/tmp/large"])[0].content == data
        assert "over the most allowed" in sandbox.execute("true", timeout=3600).output


def test_smolagents(remote):
    with remote.session() as session:
        executor = executor_of(session, twice=lambda data: data * 2)
        executor.send_variables({"given": bytes(1_000_000)})
        assert executor("final_answer(twice(given))").output == bytes(2_000_000)


async def test_inspect(server, monkeypatch):
    from reachbox.integrations.inspect import ReachboxConfig

    monkeypatch.setenv("REACHBOX_KEY", server.ana)
    async with sandboxes(ReachboxConfig(server=server.main_url)) as make:
        sandbox = await make()
        await sandbox.write_file("a.txt", "north")
        assert (await sandbox.exec(["cat", "a.txt", "-"], input="ern", timeout=3600)).stdout == "northern"
