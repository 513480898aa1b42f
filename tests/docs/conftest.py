from tests.support.calls import *  # noqa: F403
from tests.support.server import *  # noqa: F403
from tests.support.services import *  # noqa: F403
