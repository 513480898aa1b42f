from tests.calls.fixtures import *  # noqa: F403
