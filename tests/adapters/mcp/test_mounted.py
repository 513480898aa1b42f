"""What a mounted MCP server says, on its way to a caller and to an MCP client."""

import json
import os
import sys
from base64 import b64encode

import jsonschema_rs
import pytest
from mcp.shared.exceptions import MCPError

from reachbox import Caller
from reachbox.calls.capabilities import export
from tests.adapters.mcp.test_mcp import READS, WRITES
from tests.adapters.peers.canned_mcp import CannedMcp
from tests.adapters.rigs import declare, outcome
from tests.server.mcp_client import connected
from tests.support.calls import ANA, BO, BOSS
from tests.support.server import serve  # noqa: F401

UNKNOWN = ("unknown", "OUTCOME_UNKNOWN")
TOKEN = "a-token-of-ours"
PDF = b64encode(b"%PDF-1.7 \xff").decode()
LINK = {"type": "resource_link", "uri": "file:///q1.csv", "name": "q1.csv", "mimeType": "text/csv"}


def text(words):
    return {"type": "text", "text": words}


def embedded(uri, mime, **held):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": mime, **held}}


def mount(server, access="read", **keys):
    entry = {**(READS if access == "read" else WRITES), "tools": [*server.schemas], **keys}
    return {"type": "mcp", "access": access, "url": server.url, "headers": {"X-Api-Key": TOKEN}, "mount": [entry]}


@pytest.fixture
async def canned():
    async with CannedMcp().listening() as server:
        yield server


@pytest.fixture
def opened(canned, project, open_reach):
    async def declared(access="read", **keys):
        declare(project, None, it=mount(canned, access, **keys))
        return await open_reach()

    return declared


async def test_no_error_of_the_protocol_frees_a_write(opened, canned):
    """The TypeScript SDK answers -32602 for a malformed result, after the tool has acted."""
    reach = await opened("write")
    for code in (-32602, -32601):
        canned.reply = {"error": {"code": code, "message": "Invalid tools/call result"}}
        assert [outcome(await reach.call("act", {"n": code}, ANA)) for _ in range(3)] == [UNKNOWN] * 3
    canned.give(text('{"success": false}'))
    assert outcome(await reach.call("act", {}, ANA)) == UNKNOWN
    assert len(canned.calls) == 3


@pytest.mark.parametrize("keys", [{}, {"reversible": False}, {"resource": ["path"]}])
async def test_a_file_that_is_written_a_b_a_ends_as_a(keys, opened, canned):
    canned.schemas["act"] = {"type": "object", "properties": {"path": {}, "content": {}}}
    canned.give(text("written"))
    reach, asked = await opened("write", **keys), []
    for content in "ABA":
        reply = await reach.call("act", {"path": "f", "content": content}, ANA)
        asked.append(reply.status == "pending")
        if asked[-1]:
            await reach.desk.approve(reply.data["approval_id"], BOSS)
    assert ([call["content"] for call in canned.calls], asked[2]) == ([*"ABA"], "resource" not in keys)


async def test_a_server_that_dies_in_mid_answer_has_not_been_unreachable(opened, canned):
    reach = await opened("write")
    canned.reply = {"events": "id: 1\nretry: 1\ndata:\n\n"}
    assert (outcome(await reach.call("act", {}, ANA)), canned.calls) == (UNKNOWN, [{}])


async def test_a_reading_tool_may_tell_of_a_failure_though_mounted_as_a_write(opened, canned):
    canned.read_only = {"act"}
    canned.give(text('{"status": "failed"}'))
    assert (await (await opened("write")).call("act", {}, ANA)).data == {"status": "failed"}


async def test_an_http_error_is_judged_by_its_status_and_traced(opened, canned):
    reach = await opened("write")
    for status, state in ((401, "failed"), (502, "unknown")):
        canned.reply = {"http": (status, f"{TOKEN} has expired".encode())}
        reply = await reach.call("act", {"n": status}, ANA)
        hops = repr((await reach.audit.search(trace_id=reply.trace_id))[0].hops)
        assert (reply.status, "expired" in repr(reply)) == (state, False)
        assert "has expired" in hops and TOKEN not in hops


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_every_block_and_progress_reach_an_mcp_client(canned, project, serve, transport):  # noqa: F811
    blocks = [
        embedded("file:///a.pdf", "application/pdf", blob=PDF),
        {"type": "audio", "data": PDF, "mimeType": "audio/wav"},
        embedded("file:///a.md", "text/markdown", text="# 报告"),
        text("Two rows were skipped."),
        LINK,
    ]
    canned.give(text('{"rows": 3}'), *blocks, structuredContent={"rows": 3})
    canned.resources[LINK["uri"]] = {"mimeType": "text/csv", "text": f"{TOKEN},b\n" + "1,2\n" * 20_000}
    declare(project, None, it=mount(canned))
    server = {"command": sys.executable, "args": ["-m", "reachbox", "mcp", "--no-sandbox", "--scope", "use"]}
    server["env"] = {name: value for name, value in os.environ.items() if name.startswith("REACHBOX")}
    if transport == "http":
        served = await serve(toolsets=())
        key = await served.reach.keys.create("ana", {"use"})
        server = {"url": f"{served.url}/mcp", "headers": {"authorization": f"Bearer {key}"}}
    heard = []

    async def listen(*progress):
        heard.append(progress)

    async with connected(server) as client:
        result = await client.call_tool("act", {}, progress_callback=listen)
        assert [each.model_dump(by_alias=True, exclude_none=True) for each in result.content[1:]] == blocks
        assert (json.loads(result.content[0].text)["data"], heard) == ({"rows": 3}, [(1, 2, "half")])
        assert result.structured_content is None  # beside it, some clients would drop the other blocks
        (held,) = (await client.read_resource(LINK["uri"])).contents
        assert (held.mime_type, held.text) == ("text/csv", "[redacted],b\n" + "1,2\n" * 20_000)
        with pytest.raises(MCPError):
            await client.read_resource("file:///never-linked")


async def test_a_large_file_arrives_and_one_with_a_credential_does_not(opened, canned):
    large = b"%PDF" * 400_000
    files = (embedded("a:b", "application/pdf", blob=b64encode(data).decode()) for data in (large, TOKEN.encode()))
    canned.give(*files)
    reply = await (await opened()).call("act", {}, ANA)
    assert [each.data for each in reply.attachments] == [large]
    assert "holds a credential" in reply.notes[0]


async def test_text_that_repeats_the_data_or_that_fields_hide_is_not_attached(canned, project, open_reach):
    declare(project, None, it=mount(canned), few=mount(canned, prefix="few_", result={"fields": ["id"]}))
    reach = await open_reach()
    for texts, structured in (
        (["a", '{"b": 1}'], {"result": ["a", {"b": 1}]}),
        (['{"b": 1, "a": 2}'], {"a": 2, "b": 1}),
    ):
        canned.give(*map(text, texts), structuredContent=structured)
        assert (await reach.call("act", {}, ANA)).attachments == ()
    canned.give(text("Her salary is 9."), LINK, structuredContent={"id": 1, "salary": 9})
    reply = await reach.call("few_act", {}, ANA)
    assert (reply.data, reply.attachments) == ({"id": 1}, ())


async def test_a_link_is_read_only_by_its_caller_and_from_its_own_upstream(canned, project, open_reach):
    async with CannedMcp().listening() as other:
        for server, words in ((canned, "ours"), (other, "theirs")):
            server.give(LINK)
            server.resources[LINK["uri"]] = {"text": words}
        declare(project, None, it=mount(canned), other=mount(other, prefix="other_"))
        reach = await open_reach()
        links = [(await reach.call(name, {}, ANA)).data for name in ("act", "other_act")]
        assert [(await reach.call("read_result", {"handle": link}, ANA)).data for link in links] == ["ours", "theirs"]
        for caller in (BO, Caller("ana")):
            assert outcome(await reach.call("read_result", {"handle": links[0]}, caller)) == ("failed", "NOT_FOUND")


async def test_schemas_are_exported_as_model_apis_take_them(opened, canned):
    pair = {"type": "array", "items": [{"type": "number"}, {"type": "string"}], "additionalItems": False}
    properties = {
        "$top": {"type": "integer"},
        "filter[a]": {"$ref": "#/properties/$top"},
        "名": {"$ref": "#/properties/pair/items/1"},
        "pair": pair,
        "any": {"type": ["array", "null"]},
    }
    draft_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    canned.schemas = {
        "act": {**draft_7, "properties": properties, "required": ["$top"]},
        "lost": {"type": "object", "anyOf": [{"properties": {"a": {}}}], "properties": {"b": {"$ref": "#/anyOf/0"}}},
    }
    reach = await opened()
    tools = {tool["name"]: tool["input_schema"] for tool in export(await reach.list_capabilities(ANA), "anthropic")}
    assert "lost" not in tools
    assert "'lost' is left out" in (await reach.alerts.recent())[0].message
    schema = tools["act"]
    top, filter_a, named, *_ = schema["properties"]
    assert (top, filter_a, named.isascii(), schema["required"]) == ("top", "filter_a", True, ["top"])
    assert schema["properties"]["any"]["items"] == schema["properties"]["pair"]["items"] == {}
    exported, args = jsonschema_rs.Draft202012Validator(schema), {top: 1, filter_a: 2, named: "x", "pair": [1, "a"]}
    assert exported.is_valid(args)
    for wrong in ({"pair": ["a", 1]}, {"pair": [1, "a", 2]}, {filter_a: "x"}, {named: 1}):
        assert not exported.is_valid(args | wrong)
        assert outcome(await reach.call("act", args | wrong, ANA)) == ("failed", "INVALID_ARGS")
    await reach.call("act", args, ANA)
    await reach.call("act", {"$top": 5}, ANA)
    assert canned.calls == [{"$top": 1, "filter[a]": 2, "名": "x", "pair": [1, "a"]}, {"$top": 5}]
