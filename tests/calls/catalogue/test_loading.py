import re

import pytest

from reachbox import ConfigError, Reach
from tests.support.calls import read_tool, schema, write_tool

URL = "http://127.0.0.1:9"  # never contacted: loading does no I/O
EXTERNAL = {"effect": "external"}


def refusal(path):
    """The message, and the line of the file that it names."""
    with pytest.raises(ConfigError) as caught:
        Reach.load()
    match = re.fullmatch(rf"{re.escape(str(path))}:(\d+): (.*)", str(caught.value))
    assert match, caught.value
    return match[2], path.read_text().splitlines()[int(match[1]) - 1].strip(" -")


@pytest.mark.parametrize(
    ("tool", "line", "words"),
    [
        (write_tool(idempotency=None), "effect", "needs idempotency"),
        (write_tool(**EXTERNAL, idempotency=None), "effect", "needs idempotency"),
        (read_tool(connection="writer"), "connection", "access: read"),
        (write_tool(connection="reader"), "connection", "access: write"),
        (read_tool(connection="nowhere"), "connection", "not among"),
        (read_tool(max_retry=4), "max_retry", "at most 3"),
        (write_tool(max_retry=2), "max_retry", "at most 1"),
        (write_tool(**EXTERNAL, max_retry=1), "max_retry", "at most 0"),
        (read_tool(timeout_s=30, max_retry=1), "timeout_s", "60.4 s, past the budget of 60"),
        (read_tool(budget_s=4), "timeout_s", "past the budget of 4"),
        ({k: v for k, v in read_tool().items() if k != "timeout_s"}, "name", "timeout_s: Field required"),
        (read_tool(max_retries=1), "max_retries", "unknown key"),
        (read_tool(request={"path": "/x", "verb": "GET"}), "verb", "unknown key"),
        (read_tool("orders.query"), "name", "letters, digits"),
        (read_tool("x" * 65), "name", "1 to 64"),
        (read_tool("check_call"), "name", "duplicate name"),
        (read_tool(rate="fast"), "rate", "like 15/s"),
        (read_tool(params_schema={"type": "objct"}), "params_schema", "not a valid JSON Schema"),
        (read_tool(params_schema={"type": "string"}), "params_schema", "type: object"),
        (read_tool(output_schema={"$ref": "#/$defs/none"}), "output_schema", "does not exist"),
        (read_tool(bind={"who": "subject"}), "bind", "'who' is not a property"),
        (read_tool(request={"path": "/x/{id}"}), "request", "'id' is not a property"),
        (read_tool(request={"path": "/x/{id}"}, params_schema=schema(id={})), "request", "under required"),
        (read_tool(request={"path": "x?y=1"}), "request", "must start with /"),
        (read_tool(result={"fields": ["id"], "times": {"at": "s"}}), "result", "add it to fields"),
        (read_tool(result={"money": {"total": {"currency": "CNY"}}}), "total", "minor: Field required"),
        (read_tool(hooks={"before": ["absent.py:check"]}), "before", "cannot load absent.py"),
        (write_tool(idempotency={"mode": "key", "window": "soon"}), "window", "not a duration"),
        (write_tool(idempotency={"mode": "key", "fields": ["id"]}), "idempotency", "'id' is not a property"),
        (write_tool(threshold={"amount": 5}), "threshold", "'amount' is not a property"),
        (write_tool(quota="5/d"), "quota", "only an external"),
        (write_tool(verify={"tool": "put_thing", "receipt": "id"}), "verify", "not a read tool"),
        (write_tool(request={"path": "/x", "paging": {}}), "request", "only a read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tool_is_refused_with_its_line(project, tool, line, words):
    message, text = refusal(project.declare(URL, read_tool("first"), tool))
    assert words in message
    assert message.startswith("tools.1")
    assert text.startswith(f"{line}:")


@pytest.mark.parametrize(
    ("keys", "line", "words"),
    [
        ({"headers": {"Authorization": "Bearer ${env:NO_SUCH_TOKEN}"}}, "headers", "NO_SUCH_TOKEN} is missing"),
        ({"timeout_s": 5}, "timeout_s", "longer than its connection's"),
        ({"type": "pigeon"}, "type", "not a kind of connection"),
        ({"base_url": "shop.example.com"}, "base_url", "must look like"),
        ({"base_url": "https://me:hunter22@shop.example.com"}, "base_url", "must not hold a user"),
        ({"headers": {"X-A": "hunter22\nX-B: 1"}}, "X-A", "one line"),
        ({"ca_file": "absent.pem"}, "reader", "absent.pem cannot be used"),
        ({"retries": 1}, "retries", "unknown key"),
    ],
)
def test_a_bad_connection_is_refused_with_its_line(project, keys, line, words):
    message, text = refusal(project.declare(URL, read_tool(), **keys))
    assert words in message
    assert "hunter22" not in message
    assert text.startswith(f"{line}:")


def test_a_duplicate_name_gives_both_places(project):
    first = project.declare(URL, read_tool(), domain="a")
    message, _ = refusal(project.declare(URL, read_tool(), domain="b"))
    assert f"duplicate name 'get_thing'; see {first}:" in message


def test_a_tool_may_raise_its_own_budget(project):
    project.declare(URL, read_tool(timeout_s=100, budget_s=100))
    assert Reach.load().registry.catalogue.tools["get_thing"].budget_s == 100


async def test_a_remote_ref_is_never_fetched(project, upstream):
    local = project.folder / "local.json"
    local.write_text("{}")
    for target in (f"{upstream.url}/schema.json", local.as_uri()):
        message, _ = refusal(project.declare(URL, read_tool(params_schema=schema(a={"$ref": target}))))
        assert "never fetched" in message
    assert upstream.connections == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_load_as_people_save_them(project, encoding):
    path = project.declare(URL, read_tool(summary="SUMMARY"))
    text = path.read_text().replace("SUMMARY", "查询订单").replace("\n", "\r\n")
    path.unlink()
    (project.tools / "below").mkdir()
    (project.tools / "below" / "Things.YML").write_bytes(text.encode(encoding))
    (project.tools / "empty.yaml").write_text("# nothing yet\n")
    (project.tools / ".#things.yaml").write_text("an editor's lock: [")
    assert Reach.load().registry.catalogue.tools["get_thing"].spec.summary == "查询订单"
