"""Injected secrets: the upstream gets them, and nothing that a script or a log reader sees holds them."""

import pytest

from reachbox.config.secrets import expand
from reachbox.config.settings import state_dir
from reachbox.errors import ConfigError
from tests.egress.rig import eventually

SECRET = 's3cret/+"t0ken'
INJECT = {"inject": {"Authorization": "Bearer ${env:TEST_TOKEN}"}}


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", SECRET)


def test_references_are_filled_in_once(tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbf${env:HOME}\r\n")
    expanded = expand("a ${env:TEST_TOKEN} ${file:key}", tmp_path)
    assert (expanded.text, expanded.secrets) == (f"a {SECRET} ${{env:HOME}}", (SECRET, "${env:HOME}"))
    assert "s3cret" not in repr(expanded)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("${env:NO_SUCH_TOKEN}", "set NO_SUCH_TOKEN"),
        ("${file:absent}", "absent} is missing"),
        ("${file:empty}", "is empty"),
        ("${file:large}", "under 64k"),
        ("${TEST_TOKEN}", "malformed"),
    ],
)
def test_a_secret_that_cannot_be_had_is_named(tmp_path, template, message):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "large").write_text("x" * 70_000)
    with pytest.raises(ConfigError, match=message):
        expand(template, tmp_path)


def test_the_upstream_gets_the_secret_in_place_of_the_scripts_own_values(rig, stage):
    stage.rules({**INJECT, "inject_query": {"key": "${env:TEST_TOKEN}"}})
    headers = {"authorization": "mine", "TE": "gzip", "Accept-Encoding": "gzip"}
    rig.way().http.get("https://ok.test/?k%65y=mine&a=b%20c", headers=headers)
    (seen,) = stage.secure.requests
    assert seen.target == "/?a=b%20c&key=s3cret%2F%2B%22t0ken"
    assert seen.headers.get_all("Authorization") == [f"Bearer {SECRET}"]
    assert (seen.headers["TE"], seen.headers["Accept-Encoding"]) == (None, "identity")


@pytest.mark.parametrize(("path", "status"), [("echo", 200), ("drip", 200), ("packed", 403), ("garbled", 502)])
def test_an_echo_never_reaches_the_script_or_a_log(rig, stage, path, status):
    stage.rules({**INJECT, "inject_query": {"key": "${env:TEST_TOKEN}"}})
    way = rig.way()
    reply = way.http.get(f"https://ok.test/{path}")
    assert reply.status_code == status
    assert ("Bearer " + "*" * len(SECRET) in reply.text) == (status == 200)
    records = way.end()
    logs = [file.read_text() for file in state_dir().rglob("*.jsonl")]
    assert logs
    assert "s3cret" not in f"{reply.reason_phrase} {reply.headers.raw} {reply.text} {records} {logs}"


def test_a_secret_cannot_be_read_back_under_another_rule(rig, stage):
    stage.rules({**INJECT, "paths": ["/a"]}, {})
    way = rig.way()
    way.http.get("https://ok.test/a")
    assert way.http.get("https://ok.test/history").text.strip() == "Bearer " + "*" * len(SECRET)
    assert stage.secure.requests[1].headers["Authorization"] is None


def test_a_secret_that_a_script_already_knows_is_masked_in_the_log(rig, stage, monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", "known-token")
    stage.rules(INJECT)
    way = rig.way()
    way.http.post("https://ok.test/known-token")
    assert way.end()[0].url == "https://ok.test/***********"


def test_a_missing_secret_denies_and_a_changed_file_is_read_again(rig, stage, tmp_path):
    key = tmp_path / "key"
    stage.rules({"inject": {"X-Key": f"${{file:{key}}}"}}, {})
    way = rig.way()
    assert f"{key}}} is missing" in way.http.get("https://ok.test/").text
    key.write_text("two\nlines")
    eventually(lambda: "must be one line" in way.http.get("https://ok.test/").text)
    assert stage.untouched
    for token in ("first-token", "other-token"):
        key.write_text(f"{token}\n")
        eventually(
            lambda token=token: (
                way.http.get("https://ok.test/").is_success and stage.secure.requests[-1].headers["X-Key"] == token
            )
        )
