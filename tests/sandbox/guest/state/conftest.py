import pytest

from reachbox import Runner
from tests.conftest import require


@pytest.fixture(scope="package")
def sandbox(_own_folders):
    """State is saved and loaded by the same code on every backend."""
    with Runner(require("native")) as runner:
        yield runner
