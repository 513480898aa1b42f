"""`reachbox allow`, and the log behind it."""

import json
import re
import shlex
import socket
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner

from reachbox.cli import reachbox
from reachbox.config.settings import config_dir
from reachbox.egress import EgressRecord, log, state
from reachbox.egress.allowlist.load import Allowlist
from tests.egress import cases


def allow(*words, **options):
    return CliRunner().invoke(reachbox, ["allow", *map(str, words)], catch_exceptions=False, **options)


def record(method, url, subject="ana", allowed=False, run_id="r1"):
    host = re.search(r"[a-z]+\.test|$", url)[0]
    return EgressRecord(allowed, method, url, host, "why", run_id=run_id, subject=subject, time=1.8e9)


@pytest.fixture
def path():
    return config_dir() / "allowlist.yaml"


def refused_on_this_thread(function):
    """Other threads may be closing other tests' containers meanwhile."""
    here = threading.current_thread()

    def guarded(*arguments, **options):
        assert threading.current_thread() is not here
        return function(*arguments, **options)

    return guarded


@pytest.mark.parametrize(("method", "url", "subject"), cases.ALLOWED + cases.DENIED)
def test_check_gives_the_right_answer_without_the_network(path, monkeypatch, method, url, subject):
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, refused_on_this_thread(getattr(owner, name)))
    path.write_text(json.dumps({"rules": cases.RULES}))
    done = allow("check", method, url, "--subject", subject)
    expected = (0, "allow") if (method, url, subject) in cases.ALLOWED else (1, "deny")
    assert (done.exit_code, done.stdout.partition(":")[0]) == expected


def test_exit_codes_of_the_real_command(cli, path, tmp_path):
    assert cli("allow", "check", "GET", "not a url").returncode == 1
    path.write_text("rules: [{host: ok.test}]")
    assert cli("allow", "check", "get", "https://ok.test").returncode == 0
    (tmp_path / "broken.yaml").write_text("rules:\n  - hots: ok.test\n")
    done = cli("allow", "check", "GET", "https://ok.test", "--allowlist", tmp_path / "broken.yaml")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "broken.yaml:2" in done.stderr


def test_list_prints_the_path_that_the_option_the_settings_or_the_default_name(path, tmp_path):
    assert allow("list").stdout.startswith(f"# {path}\n# No rules")
    (config_dir() / "reachbox.yaml").write_text("allowlist: named.yaml")
    assert allow("list").exit_code == 2
    allow("add", "ok.test")
    assert allow("list").stdout.startswith(f"# {config_dir() / 'named.yaml'}\n- name: ok.test")
    allow("add", "other.test", "--allowlist", tmp_path / "new" / "a.yaml")
    assert "other.test" in allow("list", "--allowlist", tmp_path / "new" / "a.yaml").stdout


def test_add_writes_every_field(certificates):
    words = """api.test --name api --scheme https --port 443,8443 --method get --method POST --path '/a/*' --subject ana
        --inject 'Authorization: Bearer ${env:NO_SUCH_TOKEN}' --inject-query 'key=${file:a.key}'
        --address 10.1.0.0/16 --expires 2090-06-01"""
    assert "NO_SUCH_TOKEN} is missing" in allow("add", *shlex.split(words), "--ca-file", certificates[0]).stderr
    allow("add", "http://*.ws.test:81", "--websocket")
    allow("add", "pinned.test", "--passthrough", "--before", "api")
    pinned, api, _ = json.loads(allow("list", "--json").stdout)["rules"]
    assert api == {
        "name": "api",
        "host": "api.test",
        "schemes": ["https"],
        "ports": [443, 8443],
        "methods": ["GET", "POST"],
        "paths": ["/a/*"],
        "subjects": ["ana"],
        "inject": {"Authorization": "Bearer ${env:NO_SUCH_TOKEN}"},
        "inject_query": {"key": "${file:a.key}"},
        "addresses": ["10.1.0.0/16"],
        "ca_file": str(certificates[0]),
        "expires": "2090-06-01T00:00:00Z",
    }
    assert pinned["passthrough"]
    assert allow("check", "GET", "ws://a.ws.test:81/").exit_code == 0
    assert allow("remove", "api").exit_code == 0
    assert re.search(r"remove +api ", allow("log", "--edits").stdout)


@pytest.mark.parametrize(
    "words",
    [
        ["add", "ok.test/path"],
        ["add", "ok.test", "--port", "http"],
        ["add", "ok.test", "--subject", ""],
        ["add", "ok.test", "--expires", ""],
        ["add", "ok.test", "--inject", "Authorization: Bearer "],
        ["add", "ok.test", "--before", "absent"],
        ["remove", "absent"],
        ["log", "--host", "a b"],
    ],
)
def test_wrong_input_changes_nothing(path, words):
    done = allow(*words)
    assert (done.exit_code, done.stderr.count("\n"), path.exists()) == (2, 1, False)


def test_a_shadowed_rule_is_reported():
    allow("add", "*.test")
    assert "rule ok.test is shadowed by rule *.test" in allow("add", "ok.test").stderr
    assert "shadowed" in allow("list").stderr


def test_a_rule_for_a_private_address_that_it_does_not_open_is_reported():
    assert allow("add", "10.0.0.1", "--address", "10.0.0.0/8").stderr == ""
    assert "rule 10.0.0.2 can never apply: 10.0.0.2 is not a public address" in allow("add", "10.0.0.2").stderr


def test_log_filters():
    log.append_decisions(
        [
            record("GET", "https://a.test/", allowed=True),
            record("GET", "https://b.test/", "bob", run_id="r10"),
            record("GET", 'https://b.test/\x1b[2J"subject": "bob"'),
        ]
    )

    def hosts(*words):
        return "".join(line["host"][0] for line in json.loads(allow("log", "--json", *words).stdout))

    assert (hosts(), hosts("--limit", 1), hosts("--run", "r1"), hosts("--subject", "bob")) == ("abb", "b", "ab", "b")
    assert (hosts("--host", "A.test."), hosts("--verdict", "deny"), hosts("--verdict", "allow")) == ("a", "bb", "a")
    assert hosts("--verdict", "allow", "--subject", "bob") == ""
    table = allow("log").stdout
    assert re.search(r"r10 +bob +denied GET https://b.test/: why", table)
    assert "\x1b" not in table


def test_the_log_is_bounded_and_survives_a_torn_line(monkeypatch):
    monkeypatch.setattr(log, "FILE_BYTES", 1000)
    for number in range(40):
        log.append_decisions([record("GET", f"https://a.test/{number}")])
        with (state.folder() / "decisions.jsonl").open("a") as file:
            file.write('\n{"allowed": fal')
    assert sum(file.stat().st_size for file in state.folder().iterdir()) < 2600
    assert [line.url[-2:] for line in log.decisions(limit=4)] == ["36", "37", "38", "39"]


def test_several_processes_append_to_one_log():
    code = """
from reachbox.egress import EgressRecord, log
for _ in range(100):
    log.append_decisions([EgressRecord(True, "GET", "x" * 9000, "", "")])
"""
    writers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(log.decisions(limit=None)) == 300


def test_suggest_offers_the_narrowest_rules_and_adds_only_what_is_accepted(path):
    path.write_text("rules:\n  - host: ok.test\n")
    log.append_decisions(
        [
            *[record("POST", "https://ok.test/a")] * 3,
            record("POST", "https://ok.test/*"),
            *[record("CONNECT", "new.test:8443", "bob")] * 2,
            record("GET", "ws://ok.test/live"),
            record("GET", "https://ok.test/over-the-budget"),
            record("GET", "http://10.0.0.1/"),
            record("PUT", "https://ok.test/a/../b"),
            record("", ""),
        ]
    )
    suggested = json.loads(allow("suggest", "--json").stdout)
    assert [{**line["rule"], "name": line["denials"]} for line in suggested] == [
        {"name": 4, "host": "ok.test", "methods": ["POST"], "paths": ["/%2A", "/a"], "subjects": ["ana"]},
        {"name": 2, "host": "new.test", "ports": [8443], "subjects": ["bob"]},
        {
            "name": 1,
            "host": "ok.test",
            "schemes": ["http"],
            "methods": ["GET"],
            "paths": ["/live"],
            "websocket": True,
            "subjects": ["ana"],
        },
    ]
    allow("suggest")
    assert len(Allowlist.read(path).entries) == 1
    allow("suggest", "--accept", input="y\nn\n\n")
    answers = [Allowlist.read(path).check("POST", f"https://ok.test/{tail}", "ana").allowed for tail in "a*b"]
    assert answers == [True, True, False]
    assert len(json.loads(allow("suggest", "--json").stdout)) == 2
