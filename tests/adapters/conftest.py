from tests.adapters.rigs import *  # noqa: F403
from tests.calls.fixtures import *  # noqa: F403
from tests.servers import *  # noqa: F403
