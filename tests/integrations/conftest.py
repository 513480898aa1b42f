import pytest

from reachbox import Runner
from tests.conftest import require
from tests.support.calls import *  # noqa: F403
from tests.support.models import *  # noqa: F403


@pytest.fixture(scope="session")
def native(_own_folders):
    with Runner(require("native")) as runner:
        yield runner


@pytest.fixture(autouse=True)
def _nothing_is_traced(model):
    pass
