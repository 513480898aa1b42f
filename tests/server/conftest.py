from tests.calls.fixtures import *  # noqa: F403
from tests.server.fixtures import *  # noqa: F403
