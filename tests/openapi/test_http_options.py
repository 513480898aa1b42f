"""The options of an HTTP request, in tool files that people write."""

import pytest

from reachbox import ConfigError, Reach
from tests.support.calls import write_tool


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"styles": {"m": "comma"}}, "'m' is not a property"),
        ({"cookies": {"a": "{m}"}}, "'m' is not a property"),
        ({"encoding": "binary"}, "name it under body"),
        ({"encoding": "none", "body": "n"}, "has no body"),
        ({"files": {"n": None}}, "files needs encoding: multipart"),
    ],
)
def test_options_that_cannot_work_are_refused(keys, message, project):
    project.declare("https://api.example", write_tool(request={"method": "POST", "path": "/", **keys}))
    with pytest.raises(ConfigError, match=message):
        Reach.load()
