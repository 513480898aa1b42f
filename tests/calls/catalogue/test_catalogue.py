import asyncio
import random

import jsonschema_rs
import pytest

from reachbox import Caller, Reach
from reachbox.calls.capabilities import export
from reachbox.calls.catalogue.lint import ALIKE, lint
from reachbox.calls.search.terms import terms
from tests.support.calls import ANA, BO, read_tool, schema, until, write_tool

URL = "http://127.0.0.1:9"  # never contacted


async def names(reach, caller=ANA, **filters):
    return [tool.name for tool in await reach.list_capabilities(caller, **filters)]


async def test_a_caller_sees_only_what_it_may_use(project, open_reach):
    project.declare(URL, read_tool(), read_tool("get_secrets", scopes=["admin"]), read_tool("try_it", subjects=["bo"]))
    reach = await open_reach()
    assert await names(reach, domain="things") == ["get_thing"]
    assert await names(reach, BO, domain="things") == ["get_thing", "try_it"]
    assert await names(reach, Caller("nobody")) == ["read_result", "check_call"]
    for guess, code in (("get_secret", "TOOL_NOT_FOUND"), ("get_secrets", "PERMISSION_DENIED")):
        reply = await reach.call(guess, {}, ANA)
        assert reply.error.code == code
        assert "get_secrets" not in str(reply)
    assert (await reach.call("try_it", {}, ANA)).error.code == "TOOL_NOT_FOUND"
    assert "get_thing" in (await reach.call("get_things", {}, ANA)).error.suggestion


async def test_a_query_matches_words_and_chinese(project, open_reach):
    project.declare(URL, read_tool("query_order", summary="查询订单的状态"), read_tool("find_parcel"))
    reach = await open_reach()
    assert await names(reach, query="我的订单") == ["query_order"]
    assert await names(reach, query="Parcel") == ["find_parcel"]


async def test_exports_are_plain_and_hide_bound_arguments_while_the_full_schema_holds(project, open_reach):
    choices = [{"properties": {name: {"type": "string"}}, "required": [name]} for name in ("id", "email")]
    params = {"type": "object", "properties": {"who": {}}, "required": ["who"], "oneOf": choices}
    output = {"$ref": "#/$defs/row", "$defs": {"row": {"type": "object"}}}
    tool = read_tool(params_schema=params, bind={"who": "subject"}, avoid_when="Never.", output_schema=output)
    project.declare(URL, tool)
    reach = await open_reach()
    tools = await reach.list_capabilities(ANA, domain="things")
    plain = {"type": "object", "properties": {"id": {"type": "string"}, "email": {"type": "string"}}, "required": []}
    told = {"name": "get_thing", "description": "Use for get_thing.\nAvoid when: Never."}
    assert export(tools, "openai") == [{"type": "function", "function": {**told, "parameters": plain}}]
    assert export(tools, "anthropic") == [{**told, "input_schema": plain}]
    [for_mcp] = export(tools, "mcp")
    assert (for_mcp["inputSchema"], for_mcp["annotations"]["readOnlyHint"]) == (plain, True)
    assert export(tools)[0]["output_schema"] == output
    refused = await reach.call("get_thing", {"id": "1", "email": "a"}, ANA)
    assert refused.error.code == "INVALID_ARGS"
    assert jsonschema_rs.is_valid(for_mcp["outputSchema"], refused.to_dict())


async def test_edits_load_and_a_broken_one_keeps_the_last_good_catalogue(project, upstream, open_reach):
    path = project.declare(upstream.url, read_tool())
    reach = await open_reach()
    upstream.answer({"slow": True}, delay=1)
    in_flight = asyncio.create_task(reach.call("get_thing", {}, ANA))
    project.declare(upstream.url, read_tool("get_other"), headers={"X-New": "1"})
    await until(lambda: reach.registry.version == 2)
    assert await names(reach, domain="things") == ["get_other"]
    assert (await in_flight).data == {"slow": True}

    path.write_text("domain: [")
    [alert] = await until(reach.alerts.recent)
    assert alert.kind == "catalogue"
    assert f"{path}:" in alert.message
    assert (await reach.call("get_other", {}, ANA)).status == "succeeded"
    path.unlink()
    await until(lambda: "get_other" not in reach.registry.catalogue.tools)


async def test_versions_diff_and_roll_back_without_losing_anything(database, project, open_reach, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    path = project.declare(URL, read_tool(), headers={"X-Token": "${env:TOKEN}"})
    original = path.read_bytes()
    reach = await open_reach()
    versions = reach.registry.versions
    assert (await open_reach()).registry.version == 1
    assert "hunter2" not in str(await versions.files(1))

    path.write_bytes(original.replace(b"timeout_s: 5", b"timeout_s: oops"))
    extra = project.declare(URL, read_tool("get_extra"), domain="extra")
    assert "-  timeout_s: 5\n+  timeout_s: oops" in await versions.diff(1)
    assert await versions.rollback(1, reach.registry.loader.load) == 3
    assert (path.read_bytes(), extra.exists()) == (original, False)
    assert "get_extra" in await versions.diff(1, 2)
    assert (await versions.history())[0].note == "rollback to 1"
    with pytest.raises(ValueError, match="timeout_s"):
        await versions.rollback(2, reach.registry.loader.load)
    assert path.read_bytes() == original


def flagged(project):
    reach = Reach.load()
    return {(finding.tool, finding.rule) for finding in lint(reach.registry.catalogue, reach.settings.evals)}


def test_lint_flags_each_flaw(project):
    good = {"avoid_when": "Never."}
    project.declare(
        URL,
        read_tool("fine", summary="One, e.g. v1.2. Two. Three.", **good),
        read_tool("wordy", summary="A one. A two! A three? A four", **good),
        read_tool("wordy_too", summary="一。二。三。四。", **good),
        read_tool("twin", summary="查询客户的订单状态和金额", **good),
        read_tool("twin_too", summary="查询客户的订单状态和金额吧", **good),
        read_tool("careless"),
        read_tool("open", params_schema=schema(inner={"type": "object"}), **good),
        write_tool("untried", **good),
        write_tool("tried", **good),
    )
    (project.folder / "cases.yaml").write_text("cases: [{steps: [{call: tried}]}]")
    project.settings(evals=["cases.yaml"])
    assert flagged(project) == {
        ("wordy", "long-summary"),
        ("wordy_too", "long-summary"),
        ("twin_too", "look-alike"),
        ("careless", "no-avoid-when"),
        ("open", "open-schema"),
        ("untried", "no-eval"),
    }


def test_look_alikes_are_those_that_comparing_every_pair_finds(project):
    rng = random.Random(1)
    summaries = [" ".join(rng.sample("abcdefghijklmn", rng.randint(3, 11))) for _ in range(120)]
    project.declare(URL, *(read_tool(f"t{n}", summary=text, avoid_when="x") for n, text in enumerate(summaries)))
    sets = [terms(text) for text in summaries]
    alike = {n for n, a in enumerate(sets) for b in sets[:n] if len(a & b) >= ALIKE * len(a | b)}
    assert alike
    assert flagged(project) == {(f"t{n}", "look-alike") for n in alike}
