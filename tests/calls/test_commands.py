import json
import re
import shlex

import pytest
from click.testing import CliRunner

from reachbox import BadRequest
from reachbox.calls.envelope import Code
from reachbox.cli import reachbox


def run(line, code=None):
    """The command's output, in this process: a new one for each would take most of a second."""
    result = CliRunner().invoke(reachbox, shlex.split(line), standalone_mode=False, catch_exceptions=False)
    assert (result.return_value or None) == code, result.output
    return result.stdout


def test_init_writes_tools_that_work_and_overwrites_nothing(cli, tmp_path, shop):
    folder = tmp_path / "new folder"
    hint = cli("init", folder).stdout.splitlines()[-1]
    for path in (folder / "tools").iterdir():
        path.write_text(path.read_text().replace("http://127.0.0.1:8700", shop.url))
    called = cli(*shlex.split(hint)[1:])
    assert (called.returncode, json.loads(called.stdout)["data"]["id"]) == (0, "A1")
    again = cli("init", folder)
    assert (again.returncode, again.stderr.count("\n")) == (125, 1)
    assert "already exists" in again.stderr


def test_a_refund_from_call_to_approval_to_the_ledger(project, shop):
    project.add_shop(shop, refund_order={"verify": None, "settle_after": None})
    refund = """call refund_order '{"order_id": "A1"}' --subject ana --reason 'broken\x1b[2J\x9b'"""
    approval = json.loads(run(refund, 3))["data"]["approval_id"]
    for shown in (run("approvals list"), run(f"approvals show {approval}")):
        assert approval in shown
        assert not {"\x1b", "\x9b"} & set(shown)
    shop.fault("drop", after=True)
    key = json.loads(run(f"approvals approve {approval}", 4))["key"]
    assert key in run("ledger list --state unknown")
    run(f"ledger verify {key}", 4)
    run(f"""ledger settle {key} succeeded --data '{{"id": "R1"}}'""")
    assert json.loads(run(f"ledger show {key}"))["settled_by"] == "operator"
    assert json.loads(run(refund))["data"] == {"id": "R1"}

    other = json.loads(run(refund.replace("A1", "A2"), 3))["data"]["approval_id"]
    run(f"approvals reject {other} --note no")
    for _ in range(3):
        run("call query_order --subject ana", 1)
    [item] = json.loads(run("approvals list --json"))
    run(f"approvals answer {item['id']} 'Give an id.'")
    assert len(shop.state("refunds")) == 1
    assert json.loads(run("call query_orders --scope other", 1))["error"]["code"] == "PERMISSION_DENIED"
    with pytest.raises(BadRequest, match="ARGS must be JSON"):
        run("call query_order order_id=A1")


def test_keys_work_even_while_a_tool_file_is_broken(project):
    (project.tools / "broken.yaml").write_text("domain: [")
    token = run("keys create ana --scope a --scope b,c")
    assert re.fullmatch(r"rbx_\w+\n", token)
    run(f"keys revoke {token}")
    [key] = json.loads(run("keys list --json"))
    assert (key["subject"], key["scopes"], bool(key["revoked_at"])) == ("ana", ["a", "b", "c"], True)


def test_tools_lists_exports_lints_and_rolls_back_a_broken_file(project, shop):
    project.add_shop(shop)
    assert "refund_order" in run("tools list")
    exported = json.loads(run("tools export --format anthropic --scope customers:read --domain customers"))
    assert [tool["name"] for tool in exported] == ["query_customer"]
    assert all(f"| {code} |" in run("tools prompt") for code in Code)
    assert set(re.findall(r"\[(.*)]", run("tools lint", 1))) == {"no-eval"}
    (project.tools / "orders.yaml").write_text("domain: [")
    assert "+domain: [" in run("tools diff 1")
    run("tools rollback 1")
    assert "rollback to 1" in run("tools history")
    assert "refund_order" in run("tools list")
