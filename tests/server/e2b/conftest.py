import asyncio

import pytest
from e2b_code_interpreter import AsyncSandbox, Sandbox

from tests.conftest import require
from tests.server.e2b.support import Server, done


@pytest.fixture(scope="package")
def _server(tmp_path_factory):
    require("native")
    with Server(tmp_path_factory.mktemp("e2b"), e2b={"sandboxes": 8}) as server:
        server.ana = asyncio.run(server.key("ana"))
        yield server.start()
        assert "Traceback" not in server.stop()


@pytest.fixture
def server(_server, monkeypatch):
    _server.aim(monkeypatch, _server.ana)
    yield _server
    _server.aim(monkeypatch, _server.ana)
    for left in Sandbox.list().next_items():
        Sandbox.kill(left.sandbox_id)


@pytest.fixture(params=[Sandbox, AsyncSandbox], ids=["sync", "async"])
def sdk(request, server):
    return request.param


@pytest.fixture
async def sandbox(sdk):
    return await done(sdk.create())
