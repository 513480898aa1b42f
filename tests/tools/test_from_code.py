"""`from reach import tools`, against the shop."""

import json
import re

import pytest

from tests.support.calls import BOSS, SCOPES, SHOP, read_tool, until

CATCH = (
    "import reach\ntry:\n    {}\nexcept reach.ToolError as error:\n    print(type(error).__name__, error.code)".format
)


@pytest.mark.parametrize("backend", ["native", "nested", "docker"])
async def test_refund_totals_by_region_take_one_call_and_a_twentieth_of_the_bytes(backend, configured, project, shop):
    project.add_shop(shop)
    agent, totals = await configured("reports:read", backend=backend), {}
    for order in shop.http.get("/orders").json()[::5]:
        shop.http.post(f"/orders/{order['id']}/refund", json={"customer_id": order["customer_id"], "amount": None})
        totals[order["region"]] = totals.get(order["region"], 0) + order["total"]

    code = (SHOP / "refunds_by_region.py").read_text()
    reply = await agent.call("run_python", code=code)
    assert reply.data["stdout"] == "".join(f"{region} {n / 100:.2f} CNY\n" for region, n in sorted(totals.items()))

    plain = []
    for name in ("export_sales", "export_refunds"):
        plain.append(await agent.call(name))
        while cursor := plain[-1].data["cursor"]:
            plain.append(await agent.call("read_result", handle=cursor))
    assert len(code + json.dumps(reply.to_dict())) < 0.05 * sum(len(json.dumps(each.to_dict())) for each in plain)


async def test_calls_are_the_callers_own_in_the_same_trace(configured, project, shop):
    project.add_shop(shop)
    agent = await configured("orders:read", subject="bo", calls={"audit_reads": 1})
    code = "from reach import tools\nrows = tools.query_orders(customer_id='ana')\nlen(rows), sorted(rows[0])"
    reply = await agent.reach.call("run_python", {"code": code}, agent.caller, conversation_id="c1")
    assert (reply.data["value"], reply.data["tool_calls"]) == ("(10, ['created', 'id', 'state', 'total'])", 1)
    outer, inner = await agent.reach.audit.search(trace_id=reply.trace_id)
    assert (inner.tool, inner.subject, inner.conversation_id) == ("query_orders", "bo", "c1")
    assert inner.parent_span_id == outer.span_id
    for call in ("refund_order(order_id='A341')", "run_python(code='1')", "list_files()", "run_code(code='1')"):
        assert (await agent.python(CATCH(f"reach.tools.{call}")))["stdout"] == "ToolError PERMISSION_DENIED\n"
    assert shop.state("refunds") == []


async def test_ten_thousand_rows_arrive_whole_and_no_credential_does(configured, project, upstream, monkeypatch):
    monkeypatch.setenv("TOKEN", "very-secret-token")
    project.declare(upstream.url, read_tool(), headers={"Authorization": "Bearer ${env:TOKEN}"})
    upstream.answer([{"n": n, "echo": "very-secret-token"} for n in range(10_000)])
    code = "import os, reach\nt = reach.tools.get_thing()\nsum(r['n'] for r in t), 'very-' in str([t, os.environ])"
    assert (await (await configured("use")).python(code))["value"] == "(49995000, False)"
    assert upstream.seen[0].headers["authorization"] == "Bearer very-secret-token"


async def test_approval_and_unknown_outcomes_raise_and_are_told_even_if_caught(configured, project, shop):
    project.add_shop(shop)
    agent = await configured(*SCOPES)
    waiting = await agent.python(CATCH("reach.tools('refund_order', {'order_id': 'A1'}, reason='Broken.')"))
    assert (waiting["stdout"], shop.state("refunds")) == ("ApprovalRequired APPROVAL_REQUIRED\n", [])
    await agent.reach.desk.approve(re.search(r"with id (\S+)\.", waiting["notes"][0])[1], BOSS)
    assert len(shop.state("refunds")) == 1

    shop.fault("drop", after=True, times=2)
    lost = await agent.python(CATCH("reach.tools.annotate_order(order_id='A2', note='x')"))
    assert lost["stdout"] == "OutcomeUnknown OUTCOME_UNKNOWN\n"
    assert "annotate_order is unknown" in lost["notes"][0]


async def test_a_write_outlives_the_script_that_made_it(configured, project, shop):
    project.add_shop(shop)
    agent = await configured(*SCOPES, sandbox={"limits": {"timeout": 0.6}})
    shop.fault("stall", seconds=1)
    done = await agent.python("from reach import tools\ntools.annotate_order(order_id='A2', note='x')")
    assert done["status"] == "timeout"
    assert "stopped after 0.6 s" in done["notes"][0]
    assert "may take effect" in done["notes"][-1]
    assert len(await until(lambda: agent.reach.ledger.list(state="succeeded"))) == 1


async def test_the_cap_holds_across_threads_and_each_cell_has_its_own_rights(configured, project, upstream):
    project.declare(upstream.url, read_tool())
    agent = await configured("use", sandbox={"calls": 12})
    code = """
import concurrent.futures, reach
with concurrent.futures.ThreadPoolExecutor(10) as pool:
    calls = [pool.submit(reach.tools.get_thing) for _ in range(20)]
[call.exception().code for call in calls if call.exception()]
"""
    done = await agent.python(code, session="s")
    assert (done["value"], len(upstream.seen)) == (str(["RATE_LIMITED"] * 8), 12)
    agent.caller = type(agent.caller)("ana", {"sandbox:run"})
    assert (await agent.python(CATCH("reach.tools.get_thing()"), session="s"))["stdout"].endswith("DENIED\n")


async def test_malformed_calls_are_refused(configured):
    agent = await configured()
    code = """
import json, socket
from reachbox_guest.layout import CALL_SOCKET
for line in b'nonsense', b'\\xff', b'[' * 9999, b'{"name": "x", "args": {}, "caller": "root"}':
    with socket.socket(socket.AF_UNIX) as s:
        s.connect(CALL_SOCKET)
        s.sendall(line + b'\\n')
        print(json.loads(s.makefile().readline())['error']['code'])
"""
    assert (await agent.python(code))["stdout"] == "INVALID_ARGS\n" * 4
    assert (await agent.python(CATCH("reach.tools.x(a='x' * 2**21)")))["stdout"] == "ToolError INVALID_ARGS\n"
    assert (
        "only from code that run_python"
        in (await agent.ok("run_shell", command="python -c 'import reach; reach.tools.x()'"))["stderr"]
    )
