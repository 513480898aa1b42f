import yaml

from reachbox import Reach
from tests.docs.pages import block, text
from tests.support.calls import ANA, schema, write_tool

PAGE = "docs/tools.md"


def test_the_examples_in_the_docs_of_tools(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-token")
    (project.tools / "orders.yaml").write_text(block(PAGE, "yaml"))
    (project.tools / "guards.py").write_text(block(PAGE, "python"))
    tool = Reach.load().registry.catalogue.tools["refund_order"]
    keys = [*type(tool.spec).model_fields, *type(tool.connection.spec).model_fields, *type(tool.request).model_fields]
    assert [key for key in keys if f"`{key}`" not in text(PAGE)] == []


async def test_the_documented_request(project, upstream, open_reach):
    request = block("docs/http.md", "yaml")
    params = schema("id", sizes={}, theme={}, photo={}, caption={})
    project.declare(upstream.url, write_tool(params_schema=params, **yaml.safe_load(request)))
    args = {"id": "7", "sizes": ["s", "m"], "theme": "dark", "photo": "aG\nk=", "caption": "Hello"}
    assert (await (await open_reach(toolsets=())).call("put_thing", args, ANA)).status == "succeeded"
    [seen] = upstream.seen
    assert (seen.target, seen.headers["cookie"]) == ("/albums/7/photos?sizes=s,m", "theme=dark")
    assert b'name="photo"; filename="photo"\r\nContent-Type: image/png\r\n\r\nhi\r\n' in seen.body
    assert b'name="caption"\r\n\r\nHello\r\n' in seen.body
