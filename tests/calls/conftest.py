from tests.support.calls import *  # noqa: F403
