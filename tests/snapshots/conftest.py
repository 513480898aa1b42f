from tests.support.calls import *  # noqa: F403
from tests.support.server import *  # noqa: F403
