import pytest

from reachbox import Runner
from tests.conftest import require
from tests.support.remote import remote_server


@pytest.fixture(scope="package")
def server(tmp_path_factory, _own_folders):
    require("native")
    sandbox = {"sessions": 2, "limits": {"memory": "384m", "timeout": 200}, "max_limits": {"timeout": 250}}
    with remote_server(tmp_path_factory.mktemp("server"), sandbox=sandbox) as server:
        yield server


@pytest.fixture
def remote(server):
    with Runner(**server.options) as runner:
        yield runner
