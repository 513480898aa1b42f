from tests.support.calls import *  # noqa: F403
from tests.support.models import *  # noqa: F403
