import pytest
import yaml

from reachbox import Caller
from reachbox.calls import spec
from tests.docs.pages import block, keys, text
from tests.docs.reference.tables import assert_describes
from tests.support.calls import BOSS, SHOP, write_tool

PAGE = "docs/reference/tool-files.md"


async def test_the_example_refunds_an_order_unless_its_hook_refuses(project, upstream, open_reach, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-token")
    (project.tools / "orders.yaml").write_text(block(PAGE, "yaml").replace("https://shop.example.com", upstream.url))
    (project.tools / "guards.py").write_text(block(PAGE, "python", "Hooks"))
    upstream.answer({"id": "R1", "state": "done", "created": 0, "total": 1999, "margin": 3})
    reach, ana = await open_reach(), Caller("ana", {"orders:refund"})
    refused = await reach.call("refund_order", {"order_id": "TEST1"}, ana)
    assert refused.error.message == "Test orders are never refunded."
    waiting = await reach.call("refund_order", {"order_id": "A1"}, ana)
    reply = await reach.desk.approve(waiting.data["approval_id"], BOSS)
    assert list(reply.data) == ["id", "state", "created", "total"]
    assert reply.data["total"] == {"amount": "19.99", "currency": "CNY"}
    assert [seen.target for seen in upstream.seen] == ["/orders/A1/refund"]


def test_the_example_of_verify_is_the_shops():
    tools = {tool["name"]: tool for tool in yaml.safe_load(text(SHOP / "tools/orders.yaml"))["tools"]}
    assert yaml.safe_load(block(PAGE, "yaml", "Verifying")) == {"verify": tools["refund_order"]["verify"]}


@pytest.mark.parametrize(
    ("model", "heading"),
    [
        (spec.ToolFile, "Top level"),
        (spec.ConnectionSpec, "Connections"),
        (spec.Idempotency, "Idempotency"),
        (spec.Verify, "Verifying"),
        (spec.ResultSpec, "Results"),
        (spec.HookNames, "Hooks"),
        (spec.RouteSpec, "Routes"),
    ],
)
def test_a_table_has_its_models_keys_and_defaults(model, heading):
    assert_describes(model, PAGE, heading)


def test_every_key_of_a_tool_is_listed():
    below = {*spec.Idempotency.model_fields, *spec.Verify.model_fields} - {"receipt"}
    of_writes = set(keys(PAGE, "Writes", "Key")) - below
    assert of_writes <= set(spec.DeclaredTool.model_fields)
    assert_describes(spec.DeclaredTool, PAGE, "Tools", inherited=of_writes)


def test_every_lint_rule_is_one_that_the_command_reports(project, cli):
    flawed = {"summary": "Use it. It puts. It is a thing. That is all.", "params_schema": {"type": "object"}}
    project.declare("https://api.example", write_tool("put_a", **flawed), write_tool("put_b", **flawed))
    reported = {line.rpartition("[")[2].rstrip("]") for line in cli("tools", "lint").stdout.splitlines() if "[" in line}
    assert reported == set(keys(PAGE, "Lint"))
