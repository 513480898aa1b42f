"""The request options of docs/http.md, in tool files that people write."""

import re

import pytest
import yaml

from reachbox import ConfigError, Reach
from tests.support import ROOT
from tests.support.calls import ANA, schema, write_tool


async def test_the_documented_request(project, upstream, open_reach):
    text, _ = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "http.md").read_text(), re.DOTALL)
    params = schema("id", sizes={}, theme={}, photo={}, caption={})
    project.declare(upstream.url, write_tool(params_schema=params, **yaml.safe_load(text)))
    args = {"id": "7", "sizes": ["s", "m"], "theme": "dark", "photo": "aG\nk=", "caption": "Hello"}
    assert (await (await open_reach(toolsets=())).call("put_thing", args, ANA)).status == "succeeded"
    [seen] = upstream.seen
    assert (seen.target, seen.headers["cookie"]) == ("/albums/7/photos?sizes=s,m", "theme=dark")
    assert b'name="photo"; filename="photo"\r\nContent-Type: image/png\r\n\r\nhi\r\n' in seen.body
    assert b'name="caption"\r\n\r\nHello\r\n' in seen.body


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
