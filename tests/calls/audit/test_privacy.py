"""What no pattern could know is private stays out of every record all the same."""

from base64 import b64encode

import pytest
from sqlalchemy import select

from reachbox import Caller
from reachbox.redaction.redactor import hashed
from reachbox.store.tables import audit, run_records
from tests.conftest import require
from tests.support.calls import ANA, read_tool, schema, write_tool

KEY = "our/key+1/of/some/length"
RUNNER = Caller("ana", {"use", "sandbox:run"})


async def written(reach):
    await reach.toolsets[0].runtime.records.flush()
    runs = await reach.store.read(lambda db: db.scalars(select(run_records.c.detail)).all())
    recording = reach.settings.calls.record
    return str([await reach.audit.search(), await reach.alerts.recent(), runs, recording and recording.read_text()])


async def test_a_password_that_an_upstream_repeats_is_hidden(project, upstream, open_reach):
    project.settings(calls={"record": "calls.jsonl"})
    project.declare(upstream.url, write_tool(params_schema=schema("new_password")))
    reach = await open_reach()
    upstream.answer({"message": "correct horse is too weak"}, 400)
    await reach.call("put_thing", {"new_password": "correct horse"}, ANA)
    assert "horse" not in (found := await written(reach))
    assert "[redacted] is too weak" in found


async def test_a_stand_ins_marked_fields_are_hidden(project, upstream, open_reach):
    project.settings(calls={"record": "calls.jsonl"})
    project.declare(upstream.url, read_tool(fallback=["get_spare"]), read_tool("get_spare", redact=["street"]))
    reach = await open_reach()
    upstream.answer(status=503)
    upstream.answer({"street": "Planted Lane", "town": "Leeds"})
    assert (await reach.call("get_thing", {}, ANA)).degraded
    assert "Planted" not in (found := await written(reach))
    assert "Leeds" in found


async def test_a_marked_field_that_a_script_prints_is_hidden(project, upstream, open_reach):
    require("native")
    project.declare(upstream.url, read_tool(redact=["street"]))
    reach = await open_reach()
    upstream.answer({"street": "Planted Lane", "town": "Leeds"})
    code = "from reach import tools\nthing = tools.get_thing()\nprint(*thing.values(), sep=' in ')"
    assert (await reach.call("run_python", {"code": code}, RUNNER)).data["stdout"] == "Planted Lane in Leeds\n"
    assert "Planted" not in (found := await written(reach))
    assert "[redacted] in Leeds" in found


async def test_an_upstreams_error_body_is_traced_without_what_is_private(project, upstream, open_reach, monkeypatch):
    monkeypatch.setenv("KEY", "our/key+1")
    project.declare(upstream.url, read_tool(redact=["street"]), query={"k": "${env:KEY}"})
    reach = await open_reach()
    inner = '{"street": "Planted Lane", "phone": "4155552671", "access_token": "opaque"}'
    for body in inner.encode(), {"error": inner}, b"<p>no route for /things?k=our%2Fkey%2B1</p>":
        upstream.answer(body, 500)
        await reach.call("get_thing", {}, ANA)
    found = await written(reach)
    assert [private for private in ("Planted", "4155552671", "opaque", "our%2F") if private in found] == []
    assert "no route for" in found


@pytest.mark.parametrize(
    "echo",
    [
        "our%2fkey%2b1%2fof%2fsome%2flength",
        *(b64encode(b"x" * before + KEY.encode()).decode() for before in range(3)),
    ],
)
async def test_a_secret_echoed_in_another_spelling_is_hidden(project, upstream, open_reach, monkeypatch, echo):
    monkeypatch.setenv("KEY", KEY)
    project.settings(calls={"record": "calls.jsonl", "audit_reads": 1})
    project.declare(upstream.url, read_tool(), query={"k": "${env:KEY}"})
    reach = await open_reach()
    for status in 200, 400:
        upstream.answer({"message": f"you sent {echo}"}, status)
        assert echo[4:-4] not in str(await reach.call("get_thing", {}, ANA))
    assert echo[4:-4] not in (found := await written(reach))
    assert "you sent" in found


async def test_a_secret_that_a_script_was_given_and_prints_is_hidden(project, open_reach):
    require("native")
    reach = await open_reach()
    args = {"code": "import os; print(os.environ['API_KEY'], 'is printed')", "env": {"API_KEY": "opaque-value"}}
    await reach.call("run_code", args, RUNNER)
    assert "opaque-value" not in (found := await written(reach))
    assert "[redacted] is printed" in found


async def test_a_label_is_found_whether_or_not_it_had_a_pseudonym_when_it_was_stored(project, open_reach):
    reach = await open_reach()
    for subject, stored in ("175928847299117063", hashed("175928847299117063")), ("wx_13812345678", "wx_13812345678"):
        first = await reach.call("nothing", {}, Caller(subject))
        await reach.audit.flush()
        await reach.store.execute(audit.update().filter_by(trace_id=first.trace_id).values(subject=stored))
        await reach.call("nothing", {}, Caller(subject))
        assert len(await reach.audit.search(subject=subject)) == 2
