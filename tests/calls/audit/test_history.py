"""Searches, trees, figures and `reachbox trace`."""

import asyncio
import json
import re
import time

import pytest

from reachbox.calls.call import CallRequest, Trail
from reachbox.calls.envelope import Reply
from tests.support.calls import ANA, BO, BOSS, read_tool, write_tool


async def test_pages_hold_every_match_once(project, upstream, open_reach, database):
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    for n in range(7):
        await reach.call("put_thing", {"n": n}, ANA, trace_id=f"t{n}", conversation_id="chat")
    await reach.call("put_thing", {"wrong": 1}, BO, trace_id="bad")
    seen, cursor = [], None
    for _ in range(3):
        page = await reach.history.search(subject="ana", tool="put_thing", status="", before=cursor, limit=3)
        seen, cursor = seen + [each.trace_id for each in page.records], page.cursor
    assert (seen, cursor) == ([f"t{n}" for n in reversed(range(7))], None)
    assert [each.subject for each in (await reach.history.search(status="failed")).records] == ["bo"]
    assert len((await reach.history.search(conversation_id="chat", status="succeeded")).records) == 7
    assert await reach.history.trace("bad", subject="ana") is None
    assert await reach.history.trace("") is None


async def test_a_trace_is_a_tree_whose_hops_add_up(project, upstream, open_reach):
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    upstream.answer({"ok": True}, delay=0.05)
    await reach.call("put_thing", {"n": 1}, ANA, trace_id="t")
    parent = (await reach.history.trace("t")).roots[0]
    await reach.submit(CallRequest("put_thing", {"n": 2}, ANA, trace_id="t", parent_span_id=parent.record.span_id))
    await reach.call("put_thing", {"n": 3}, ANA, trace_id="t")
    calls = list((await reach.history.trace("t")).walk())
    assert [(depth, node.hops[0].detail["args"]["n"]) for depth, node in calls] == [(0, 1), (1, 2), (0, 3)]
    assert calls[1][1].start_ms >= 50
    assert next(hop for hop in parent.hops if hop.name == "response").duration_ms >= 50
    assert sum(hop.duration_ms for hop in parent.hops) == pytest.approx(parent.record.duration_ms, abs=0.1)


async def test_the_command_marks_the_hop_that_failed(project, shop, open_reach, cli):
    project.add_shop(shop)
    reach = await open_reach()
    shop.fault("drop", after=True)
    waiting = await reach.call("refund_order", {"order_id": "A1"}, ANA, reason="broken\x1b[2J")
    await reach.desk.approve(waiting.data["approval_id"], BOSS)
    shown, as_json, absent = await asyncio.gather(
        *(asyncio.to_thread(cli, "trace", *w) for w in ([waiting.trace_id], [waiting.trace_id, "--json"], ["none"]))
    )
    assert re.search(r"refund_order  pending APPROVAL_REQUIRED.*desk.approve.*refund_order  succ", shown.stdout, re.S)
    assert re.findall(r"! (\w+)", shown.stdout) == ["fault"]
    assert "\x1b" not in shown.stdout
    assert json.loads(as_json.stdout)["roots"][0]["record"]["subject"] == "ana"
    assert (absent.returncode, absent.stderr.count("\n")) == (125, 1)


async def test_figures_count_reads_that_the_audit_drops(project, upstream, open_reach, database):
    project.settings(calls={"audit_reads": 0})
    project.declare(upstream.url, read_tool())
    one, other = await open_reach(), await open_reach()
    upstream.answer(status=400)
    for reach in (one, other) * 5:
        await reach.call("get_thing", {}, ANA)
    await other.audit.stats.flush()
    await other.audit.flush()
    for seconds in (3600, 86400):
        [figures] = await one.history.figures([one.registry.catalogue.tools["get_thing"]], seconds=seconds)
        assert (figures.total.calls, figures.total.errors) == (10, 1)
        assert sum(point.calls for point in figures.points) == 10
    assert len((await one.history.search()).records) == 1


@pytest.mark.parametrize(("budget_s", "fits"), [(60, True), (3, False)])
async def test_the_suggested_timeout_is_checked_against_the_budget(project, upstream, open_reach, budget_s, fits):
    project.declare(upstream.url, read_tool(timeout_s=1, max_retry=1, budget_s=budget_s))
    reach = await open_reach()
    tool = reach.registry.catalogue.tools["get_thing"]
    assert (await reach.history.figures([tool]))[0].suggestion is None
    for ms in range(1, 1001):
        hops = [("request", 500, None), ("response", 500 + ms, None)]
        reach.audit.stats.count(tool.name, Trail("t", hops=hops), Reply("succeeded"), time.time())
        reach.audit.stats.count(tool.name, Trail("t"), Reply("succeeded", replayed=True), time.time())
    [figures] = await reach.history.figures([tool])
    total = figures.total
    assert 500 <= total.p50_ms <= 525 and 950 <= total.p95_ms <= 998 and 990 <= total.p99_ms <= 1040
    assert figures.suggestion.timeout_s == pytest.approx(1.5 * total.p99_ms / 1000, abs=0.001)
    assert figures.suggestion.fits is fits
