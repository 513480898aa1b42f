import asyncio

import pytest

from reachbox import Runner
from tests.conftest import require
from tests.support.calls import *  # noqa: F403
from tests.support.models import *  # noqa: F403

TIMEOUTS = {"limits": {"timeout": 29}, "max_limits": {"timeout": 29}}  # less than a client would assume


@pytest.fixture(scope="session")
def native(_own_folders):
    with Runner(require("native")) as runner:
        yield runner


@pytest.fixture(scope="session")
def server(_own_folders, tmp_path_factory):
    """`reachbox serve`, with its E2B port. `ana` is a key."""
    from tests.server.e2b.support import Server

    require("native")
    with Server(tmp_path_factory.mktemp("server"), sandbox=TIMEOUTS) as server:
        server.ana = asyncio.run(server.key("ana"))
        yield server.start()


@pytest.fixture(autouse=True)
def _nothing_is_traced(model):
    pass
