import pytest

from reachbox.adapters.base.health import check_health
from tests.adapters.rigs import declare, note_tool, outcome, refusal
from tests.support.calls import ANA, schema

ADD = note_tool({"method": "notes.Notes/Add"}, params_schema=schema(text={}, big_number={}, at={}))


def at(port, **keys):
    return {"type": "grpc", "target": f"127.0.0.1:{port}", "tls": False, **keys}


@pytest.mark.parametrize("reflects", [True, False])
async def test_a_unary_call_by_reflection_or_descriptor_set(grpc_notes, project, open_reach, reflects):
    described = {} if reflects else {"descriptor_set": grpc_notes.descriptor_set}
    async with grpc_notes.running(reflects) as port:
        declare(project, at(port, idempotency_header="x-key", **described), ADD)
        reach = await open_reach()
        reply = await reach.call(
            "add_note", {"text": "你好", "big_number": 2**62 + 1, "at": "2027-01-02T03:04:05Z"}, ANA
        )
        wrong = await reach.call("add_note", {"big_number": "many"}, ANA)
    expected = {"text": "你好", "big_number": str(2**62 + 1), "done": False, "at": "2027-01-02T03:04:05Z", "saw": ""}
    assert reply.data == expected
    assert (grpc_notes.metadata["x-key"].replace("-", ""), grpc_notes.metadata["x-trace-id"]) == (
        reply.key,
        reply.trace_id,
    )
    assert 0 < grpc_notes.seconds_left < 5.1
    assert (outcome(wrong), grpc_notes.notes) == (("failed", "INVALID_ARGS"), ["你好"])


async def test_statuses_say_whether_the_write_acted(grpc_notes, project, open_reach):
    async with grpc_notes.running() as port:
        declare(project, at(port, max_response="2k"), ADD, note_tool({"method": "notes.Absent/Add"}, name="absent"))
        reach = await open_reach()
        assert "no method" in (await reach.call("absent", {"text": ""}, ANA)).error.message
        for text, expected in {
            "NOT_FOUND": ("failed", "NOT_FOUND"),
            "ALREADY_EXISTS": ("failed", "CONFLICT"),
            "UNAUTHENTICATED": ("failed", "UPSTREAM_ERROR"),
            "INTERNAL": ("unknown", "OUTCOME_UNKNOWN"),
            "UNAVAILABLE": ("unknown", "OUTCOME_UNKNOWN"),
            "x" * 3000: ("unknown", "OUTCOME_UNKNOWN"),
        }.items():
            reply = await reach.call("add_note", {"text": text}, ANA)
            assert outcome(reply) == expected
            assert "Traceback" not in reply.error.message
        grpc_notes.serving = False
        assert "not serving" in (await check_health(reach.registry.catalogue))[0].problem


async def test_tls_is_the_default_and_is_verified(grpc_notes, certificates, project, open_reach):
    async with grpc_notes.running(pem=certificates[1].read_bytes()) as port:
        for keys, status in (({}, "failed"), ({"ca_file": certificates[0]}, "succeeded")):
            declare(project, {"type": "grpc", "target": f"127.0.0.1:{port}", **keys}, ADD)
            assert (await (await open_reach()).call("add_note", {"text": "a"}, ANA)).status == status
    assert grpc_notes.notes == ["a"]


async def test_a_server_without_reflection_is_named(grpc_notes, project, open_reach):
    async with grpc_notes.running(reflects=False) as port:
        declare(project, at(port), ADD)
        reply = await (await open_reach()).call("add_note", {}, ANA)
    assert reply.status == "failed"
    assert "descriptor_set" in reply.error.message


def test_a_descriptor_set_is_checked_on_loading(grpc_notes, project):
    for tool, said in (
        (note_tool({"method": "notes.Notes/Watch"}), "only unary"),
        (note_tool({"method": "notes.Notes/Ad"}), "no method"),
        ({**ADD, "params_schema": schema("txet")}, "no field 'txet'"),
    ):
        declare(project, at(1, descriptor_set=grpc_notes.descriptor_set), tool)
        assert said in refusal(project)
    grpc_notes.descriptor_set.write_text('syntax = "proto3";')
    assert "protoc --include_imports" in refusal(project)


async def test_a_conflict_over_a_key_is_unknown_and_its_details_are_traced(grpc_notes, project, open_reach):
    async with grpc_notes.running() as port:
        declare(project, at(port, idempotency_header="x-key"), ADD)
        reach = await open_reach()
        for text in ("ALREADY_EXISTS", "ABORTED"):
            reply = await reach.call("add_note", {"text": text}, ANA)
            assert reply.status == "unknown"
    assert "Traceback" in repr((await reach.audit.search(trace_id=reply.trace_id))[0].hops)
