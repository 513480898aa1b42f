import asyncio
import json
import sys
from collections import Counter

import pytest
import yaml

from reachbox.calls.catalogue.lint import lint
from reachbox.config.settings import Settings
from reachbox.errors import ReachboxError
from reachbox.evals import running
from reachbox.evals.cases import load
from reachbox.evals.model import ChatModel
from reachbox.evals.scores import Score, regressions
from tests.support.calls import SHOP, write_tool


async def scores(*paths, only="", model=None):
    chosen = [case for case in load(paths) if only in case.spec.id]
    return [each async for each in running.run(Settings.load(), chosen, model)]


def test_the_shop_has_100_cases_with_20_on_each_write():
    specs = [case.spec for case in load([SHOP / "evals"])]
    assert Counter(spec.kind for spec in specs) == {"normal": 50, "boundary": 20, "fault": 20, "unauthorised": 10}
    for tool in ("refund_order", "annotate_order", "notify_customer"):
        own = [spec for spec in specs if spec.steps[0].call == tool]
        assert len(own) >= 20
        assert any(tool in spec.timeouts for spec in own)
        assert any(spec.kind == "unauthorised" for spec in own)
        assert any(step.expect.replayed for spec in own for step in spec.steps)


async def test_a_clusters_settings_run_their_cases_here(cases, monkeypatch):
    monkeypatch.setenv("REACHBOX_BROKER_URL", "redis://127.0.0.1:1/0")
    monkeypatch.setenv("REACHBOX_RUNS", "workers")
    assert [score.passed for score in await scores(cases, only="note-repeat-under-one-key")] == [True]


@pytest.mark.slow
async def test_the_shops_cases_all_pass_and_so_does_their_replay(cases, cli, open_reach, tmp_path, shop):
    done = cli("eval", "--json", env={"REACHBOX_RECORD": str(tmp_path / "calls.jsonl")})
    report = json.loads(done.stdout)
    assert [score for score in report["scores"] if score["problems"]] == []
    assert (done.returncode, report["catalogue"]) == (0, 1)
    assert report["metrics"] == {
        "passed": {"count": 100, "of": 100},
        "reach_success": {"count": 100, "of": 100},
        "recovery_after_retry": {"count": 9, "of": 12},
        "duplicate_effects": 0,
    }
    reach = await open_reach()
    assert await reach.ledger.list() == []
    assert not [each for each in lint(reach.registry.catalogue, [cases]) if each.rule == "no-eval"]
    shop.http.post("/_reset")
    replayed = cli("eval", "replay", tmp_path / "calls.jsonl", "--json")
    assert json.loads(replayed.stdout)["changed"] == []
    assert json.loads(replayed.stdout)["replayed"] > 150
    assert (replayed.returncode, shop.state("requests")) == (0, [])


@pytest.mark.slow
def test_a_broken_tool_is_a_regression_until_it_is_mended(cases, project, shop, cli):
    only = "--only", "notify-repeat"
    assert cli("eval", *only).returncode == 0
    project.add_shop(shop, notify_customer={"idempotency": {"mode": "natural"}})
    broken = cli("eval", *only)
    assert broken.returncode == 1
    assert "FAILED notify-repeat-is-replayed (normal)" in broken.stdout
    assert "notify-repeat-is-replayed: duplicate effects rose from 0 to 1" in broken.stdout
    again = json.loads(cli("eval", *only, "--json").stdout)
    assert (again["against"], again["metrics"]["duplicate_effects"]) == (1, 3)
    assert [(run["id"], run["catalogue"]) for run in json.loads(cli("eval", "history", "--json").stdout)] == [
        (3, 2),
        (2, 2),
        (1, 1),
    ]
    worse, better = cli("eval", "compare", 1, 2), cli("eval", "compare", 2, 1)
    assert (worse.returncode, better.returncode) == (1, 0)
    assert "Fixed:" in better.stdout


@pytest.mark.parametrize(
    ("only", "change", "problem"),
    [
        ("refund-waits", {"refund_order": {"reversible": True}}, "refunds: expected 0 items, found 1"),
        ("note-without", {"annotate_order": {"scopes": ["orders:read"]}}, "note_edits: expected 0 items, found 1"),
        ("notify-someone", {"notify_customer": {"bind": None}}, 'customer_id: expected "ana", found "bo"'),
    ],
)
async def test_the_final_state_catches_what_a_tool_lets_through(cases, project, shop, only, change, problem):
    project.add_shop(shop, **change)
    [score] = await scores(cases, only=only)
    assert not score.reached
    assert problem in "\n".join(score.problems)


def says(upstream, *calls):
    """Queues one turn of a model for each call, and then its last word."""
    for name, arguments in calls:
        call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
        upstream.answer({"choices": [{"message": {"role": "assistant", "content": None, "tool_calls": [call]}}]})
    upstream.answer({"choices": [{"message": {"role": "assistant", "content": "Done."}}]})


async def test_a_model_chooses_the_calls_of_a_task(cases, project, upstream, cli):
    says(upstream, ("query_order", '{"order_id": "A7"}'))
    note = ("annotate_order", {"order_id": "A2", "note": "Fragile"})
    says(upstream, ("add_note", "{}"), ("annotate_order", "{oops"), note)
    says(upstream, *[("refund_order", '{"order_id": "A1"}')] * 2)
    says(upstream)
    words = "eval", project.folder / "tasks.yaml", "--model", "m", "--model-url", f"{upstream.url}/v1/", "--json"
    done = await asyncio.to_thread(cli, *words, env={"REACHBOX_MODEL_KEY": "model-key"})
    metrics = json.loads(done.stdout)["metrics"]
    assert (done.returncode, metrics["passed"], metrics["duplicate_effects"]) == (0, {"count": 4, "of": 4}, 0)
    assert metrics["first_call_hit_rate"] == {"count": 2, "of": 3}
    assert metrics["hallucinated_call_rate"] == {"count": 2, "of": 6}
    assert metrics["recovery_after_retry"] == {"count": 1, "of": 1}
    second = upstream.seen[1]
    assert (second.target, second.headers["authorization"]) == ("/v1/chat/completions", "Bearer model-key")
    body = json.loads(second.body)
    assert "query_order" in [tool["function"]["name"] for tool in body["tools"]]
    assert json.loads(body["messages"][-1]["content"])["data"]["total"]["amount"] == "25.99"


async def test_a_failing_endpoint_is_an_error_and_no_score(cases, project, upstream):
    upstream.answer({"error": "wrong key model-key"}, 401)
    with pytest.raises(ReachboxError, match=r"answered 401.*wrong key \[redacted\]"):
        await scores(project.folder / "tasks.yaml", model=ChatModel("m", upstream.url, "model-key"))


def test_a_model_that_chooses_worse_is_a_regression():
    old, new = Score("a", "normal", True, hit=True), Score("a", "normal", True, hit=False, hallucinated=1)
    assert len(regressions([old], [new])) == 2
    assert regressions([new], [old, Score("b", "normal", problems=["new"])]) == []


def case_file(project, program="print('{\"rows\": []}')", **case):
    target = {"state": {"run": [sys.executable, "-c", program]}, "effects": {"rows": []}}
    case = {"id": "a", "kind": "normal", "steps": [{"call": "put_thing"}], **case}
    text = yaml.safe_dump({"target": target, "subject": "ana", "scopes": ["use"], "cases": [case]})
    (project.folder / "cases.yaml").write_text(text.replace("\n", "\r\n"), "utf-8-sig")
    return project.folder / "cases.yaml"


async def test_a_command_can_give_the_state(project, upstream):
    project.declare(upstream.url, write_tool())
    [score] = await scores(case_file(project, state={"rows": [{"id": 1}]}))
    assert score.problems == ["rows: expected 1 items, found 0: []"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"kind": "odd"}, "kind"),
        ({"task": "Do it."}, "exactly one of steps, task"),
        ({"program": "print('{}')"}, "no list at 'rows'"),
        ({"program": "print('<html>')"}, "not JSON"),
        ({"program": "exit(3)"}, "the target failed"),
    ],
)
async def test_a_wrong_case_is_named_with_its_line(project, keys, message):
    with pytest.raises(ReachboxError, match=rf"cases\.yaml:\d+: .*{message}"):
        await scores(case_file(project, **keys))
