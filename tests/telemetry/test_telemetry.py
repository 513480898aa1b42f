"""Spans, logs and metrics as they leave a real process, and what must never be in them."""

import asyncio
import json
import re
import subprocess
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from reachbox import Caller
from reachbox.errors import ConfigError
from reachbox.redaction.redactor import Redactor
from tests.support.calls import read_tool, schema, write_tool
from tests.telemetry.receiver import attributes, receiving

PLANTED = {
    "token": "sk-plantedAAAABBBBCCCC1234",
    "bearer": "Bearer planted.opaque.value",
    "phone": "13912345678",
    "abroad": "+1 415 555 0134",
    "identity": "11010519491231002X",
    "ssn": "078-05-1120",
}
SECRET, MARKED = "planted-connection-secret", "planted street 5"


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_spans_arrive_by_the_standard_settings(project, shop, cli, protocol):
    project.add_shop(shop)
    shop.fault("fail", "GET", status=400)
    with receiving(protocol) as receiver:
        otlp = {"ENDPOINT": receiver.url, "PROTOCOL": protocol, "HEADERS": "x-team=shop"}
        env = {f"OTEL_EXPORTER_OTLP_{name}": value for name, value in otlp.items()} | {"OTEL_SERVICE_NAME": "desk"}
        reply = json.loads(cli("call", "query_order", '{"order_id": "A1"}', "--subject", "ana", env=env).stdout)
    [span] = receiver.spans
    assert (span.name, span.trace_id.hex(), span.parent_span_id) == ("execute_tool query_order", reply["trace_id"], b"")
    assert attributes(span)["error.type"] == reply["error"]["code"]
    assert [event.name for event in span.events] == ["arguments", "request", "fault"]
    assert (attributes(receiver.batches[0].resource)["service.name"], receiver.headers["x-team"]) == ("desk", "shop")


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_SAMPLER": "parentbased_always_off"}])
def test_export_can_be_turned_off(project, shop, cli, off):
    project.add_shop(shop)
    with receiving() as receiver:
        done = cli(
            "call", "query_customer", "--subject", "ana", env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url} | off
        )
    assert (done.returncode, receiver.spans) == (0, [])


@pytest.mark.parametrize(
    ("variable", "value"), [("REACHBOX_LOG_FORMAT", "xml"), ("OTEL_TRACES_EXPORTER", "carrier-pigeon")]
)
async def test_a_wrong_setting_is_named(open_reach, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=value):
        await open_reach()


async def test_nothing_planted_reaches_a_log_span_metric_audit_row_or_recording(
    project, upstream, open_reach, monkeypatch, tmp_path
):
    text = "用户" + "，".join(PLANTED.values())
    fields = {"text": text, "address": MARKED, "mobile": 13912345678.0, "echo": SECRET, PLANTED["phone"]: 1}
    cut = {"long": "x " * 92 + PLANTED["identity"] + " y" * 400}
    (project.tools / "hooks.py").write_text("def crash(call):\n    raise ValueError(call.args['text'])\n")
    keys = {"params_schema": schema("text", address={}), "redact": ["address"]}
    tools = read_tool(**keys), write_tool(**keys), read_tool("crash", hooks={"before": ["hooks.py:crash"]}, **keys)
    project.declare(upstream.url, *tools, headers={"x-key": "${env:PLANTED}"})
    project.settings(calls={"audit_reads": 1, "record": str(tmp_path / "calls.jsonl")})
    monkeypatch.setenv("PLANTED", SECRET)
    reach = await open_reach()
    key = await reach.keys.create(PLANTED["phone"], {"use", "metrics:read"})
    upstream.answer(cut | fields, times=2)
    upstream.answer({"detail": f"{text} {SECRET}"}, 400)
    given = {"text": f"{text} {key}", "address": MARKED}
    calls = [("get_thing", given), *[("put_thing", given)] * 2, ("get_thing", given), ("crash", given)]
    calls += [("get_thing", fields), (PLANTED["token"], {"text": text})]

    with receiving() as receiver, monkeypatch.context() as patch:
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        patch.setenv("REACHBOX_LOG_FORMAT", "JSON")
        patch.setenv("REACHBOX_LOG_LEVEL", "debug")
        command = "-m", "reachbox", "serve", "--port", "0", "--no-sandbox"
        server = await asyncio.create_subprocess_exec(sys.executable, *command, stderr=subprocess.PIPE)
        try:
            first = (await server.stderr.readline()).decode()
            headers = {"authorization": f"Bearer {key}", "x-trace-id": PLANTED["identity"]}
            async with httpx.AsyncClient(base_url=re.search(r"http://[\d.:]+", first)[0], headers=headers) as http:
                for name, args in calls:
                    body = {"name": name, "args": args, "reason": text, "conversation_id": PLANTED["ssn"]}
                    await http.post("/v1/call", json=body)
                metrics = (await http.get("/metrics")).text
        finally:
            server.terminate()
            log = first + (await server.communicate())[1].decode()

    found = await reach.history.search(subject=PLANTED["phone"], trace_id=PLANTED["identity"])
    lines = [json.loads(line) for line in log.splitlines()]
    recording = (tmp_path / "calls.jsonl").read_text()
    assert len(found.records) == len(receiver.spans) == sum(each["message"] == "call" for each in lines) == len(calls)
    assert any(each["logger"] == "reachbox.alerts" and "139****5678" in each["message"] for each in lines)
    assert recording.count("\n") >= 4
    samples = {each.name: each for family in text_string_to_metric_families(metrics) for each in family.samples}
    assert (samples["reachbox_replays_total"].value, samples["reachbox_breaker_open"].value) == (1, 0)
    assert samples["reachbox_alerts_total"].value == 1
    written = {"log": log, "spans": receiver.batches, "metrics": metrics, "audit": found, "recording": recording}
    for place, content in {**written, "alerts": await reach.alerts.recent()}.items():
        for planted in (*PLANTED.values(), PLANTED["identity"][:14], SECRET, MARKED, key):
            assert planted not in str(content), (place, planted)


async def test_callers_named_by_phone_stay_apart(project, upstream, open_reach):
    project.declare(upstream.url, write_tool())
    reach = await open_reach()
    for phone in ("13900005678", "13911115678"):
        await reach.call("put_thing", {}, Caller(phone, {"use"}))
    assert len((await reach.history.search(subject="13900005678")).records) == 1


def test_whole_values_keep_their_length_and_types():
    value, changed = {"rows": [{"n": 1.0, "big": 10**6, "text": "a" * 5000}] * 50, "tel": 13912345678}, set()
    assert Redactor().whole(value, changed) == {**value, "tel": "139****5678"}
    assert changed == {"tel"}


def test_half_a_number_on_either_side_of_a_cut_is_dropped():
    mark = "… [900 more characters: read_result handle=r_1..c9] …"
    assert Redactor().text(f"11010519491231{mark}9 1234 5678，end") == f"{mark}，end"
