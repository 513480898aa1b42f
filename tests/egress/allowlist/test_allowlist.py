"""Reading and editing the file."""

import json
import stat
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reachbox.egress import log
from reachbox.egress.allowlist import edit
from reachbox.egress.allowlist.load import Allowlist
from reachbox.errors import BadRequest, ConfigError
from reachbox.installing.environments import shipped
from reachbox_proxy.policy import Budget

COMMENTED = """\
# top
version: 1
rules:   # beside the key
    # above a
    - name: a
      # inside a
      host: a.test
      paths:
        - /x
    # above b
    -
      name: b
      host: b.test

# above the budget
budget: {requests: 5}  # beside the budget
"""
LAYOUTS = [
    COMMENTED,
    COMMENTED.replace("\n", "\r\n"),
    "\ufeff" + COMMENTED,
    shipped("allowlist.yaml").read_text(),
    "",
    "# only a comment",
    "---\nversion: 1",
    "rules: []  # none yet\nbudget: {sent: 1m}\n",
    "rules: null\n",
    "rules:\n- {name: a, host: a.test}\n- {name: b,\n   host: b.test}",
    "rules: [{name: a, host: a.test}, {name: b, host: b.test}]  # in one line\n",
    '{"version": 1, "rules": []}',
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "allowlist.yaml"


def names(path):
    return [entry.name for entry in Allowlist.read(path).entries]


def test_the_shipped_file_has_no_rules_and_its_examples_are_valid(path):
    assert Allowlist.read(shipped("allowlist.yaml")) == Allowlist(shipped("allowlist.yaml"), (), Budget())
    path.write_text(shipped("allowlist.yaml").read_text().replace("  # - ", "  - ").replace("  #   ", "    "))
    assert names(path) == ["data.example.org", "acme-repos", "warehouse"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(path, encoding):
    text = "rules:\r\n- {host: OK.test, methods: post, schemes: HTTP, ports: '81', subjects: 7}\r\n- host: ok.test\r\n"
    path.write_bytes(text.encode(encoding))
    assert Allowlist.read(path).check("post", "http://ok.test:81/", "7").allowed
    assert names(path) == ["ok.test", "ok.test-2"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("host: 'https://ok.test'", "more than a host"),
        ("host: 'a*.test'", "not a host name"),
        ("host: ok.test, subjects: ", "no value"),
        ("host: ok.test, paths: []", "empty list"),
        ("host: ok.test, paths: [repos]", "must start with /"),
        ("host: ok.test, paths: ['/a?b=1']", "no query"),
        ("host: ok.test, paths: [/a/../b]", "can never match"),
        ("host: ok.test, methods: 'GET, POST'", "not a method"),
        ("host: ok.test, ports: [70000]", "65535"),
        ("host: ok.test, ports: [true]", "not a number"),
        ("host: ok.test, expires: 01/02/2030", "not a date"),
        ("host: ok.test, addresses: [10.1.2.3/16]", "host bits"),
        ("host: ok.test, passthrough: true, methods: [GET]", "cannot go with methods"),
        ("host: ok.test, passthrough: true, inject: {A: b}", "cannot go with inject"),
        ("host: ok.test, inject: {A: '${TOKEN}'}", "malformed"),
        ("host: ok.test, inject: {Host: b}", "proxy's own"),
        ("host: ok.test, inject: {A: b}, schemes: [http]", "plain http"),
        ("host: '*.ok.test', inject_query: {a: b}", "wildcard"),
        ("host: ok.test, inject: {A: b}, websocket: true", "WebSocket"),
        ("host: ok.test, inject: {A: b}, methods: [trace]", "TRACE"),
        ("host: ok.test, name: first", "another rule is named first"),
    ],
)
def test_a_mistake_is_named_with_its_line(path, fields, message):
    path.write_text(f"rules:\n  - {{name: first, host: a.test}}\n  - {{{fields}}}\n")
    with pytest.raises(ConfigError, match=rf"allowlist\.yaml:3: .*{message}"):
        Allowlist.read(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 2\nnew: 1", "reads version 1"),
        ("- ok.test", "under `rules:`"),
        ("budget: {sent: lots}", "not a size"),
    ],
)
def test_a_mistake_outside_the_rules(path, text, message):
    path.write_text(text)
    with pytest.raises(ConfigError, match=f":1: .*{message}"):
        Allowlist.read(path)


def test_a_ca_file_that_is_missing_or_is_no_certificate_denies(path):
    path.write_text("rules: [{host: a.test, ca_file: absent.pem}, {host: b.test, ca_file: allowlist.yaml}]")
    decisions = [Allowlist.read(path).check("GET", f"https://{host}.test/", "local") for host in "ab"]
    assert not any(decision.allowed for decision in decisions)
    assert "cannot be read" in decisions[0].reason
    assert "no PEM certificate" in decisions[1].reason


def test_an_edit_changes_nothing_but_its_own_lines(path):
    path.write_text(COMMENTED)
    edit.add(path, {"host": "C.test", "methods": ["post"]}, actor="ana")
    added = "      host: b.test\n    - name: c.test\n      host: c.test\n      methods: [POST]\n"
    assert path.read_text() == COMMENTED.replace("      host: b.test\n", added)
    edit.remove(path, "c.test", actor="bob")
    assert path.read_text() == COMMENTED
    assert [(edit["actor"], edit["action"], edit["rule"]["host"]) for edit in log.edits()] == [
        ("ana", "add", "c.test"),
        ("bob", "remove", "c.test"),
    ]


@pytest.mark.parametrize("layout", LAYOUTS, ids=range(len(LAYOUTS)))
@settings(derandomize=True, max_examples=5, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    steps=st.lists(st.tuples(st.sampled_from(["add", "before", "remove"]), st.integers(0, 5)), min_size=3, max_size=6)
)
def test_any_edits_keep_the_comments_and_the_other_rules(path, layout, steps):
    path.write_bytes(layout.encode())
    expected = names(path)
    for number, (action, pick) in enumerate(steps):
        other = expected[pick % len(expected)] if expected else None
        if action == "remove" and other:
            edit.remove(path, other, actor="test")
            expected.remove(other)
        else:
            before, name = other if action == "before" else None, f"é: [{number}"
            edit.add(path, {"name": name, "host": "*.x.test", "paths": ["*"]}, actor="test", before=before)
            expected.insert(expected.index(before) if before else len(expected), name)
        assert names(path) == expected
    text = path.read_bytes().decode()
    assert all(line[line.index("#") :] in text for line in layout.splitlines() if "#" in line)
    assert text.count("\r\n") == (text.count("\n") if "\r" in layout else 0)


SAVED = {
    "crlf": COMMENTED.replace("\n", "\r\n"),
    "bom": "\ufeff" + COMMENTED,
    "mixed line ends": COMMENTED.replace("\n", "\r\n", 6),
    "indented throughout": textwrap.indent(COMMENTED, "   "),
    "odd spacing": "---\nrules:\n -   name:  a\n     host: 'a.test'   \n\n\n - { name: b,host: b.test }  # é 😀\n...\n",
    "flow": "rules: [ {name: a, host: a.test},{name: b, host: b.test} ]  # both\n",
    "flow with comments": "rules: [\n  {name: a, host: a.test},  # a\n  {name: b, host: b.test},  # b\n]\n",
    "json": json.dumps({"rules": [{"name": name, "host": f"{name}.test"} for name in "ab"]}, indent=2) + "\n",
}


@pytest.mark.parametrize("before", ["a", "b", None])
@pytest.mark.parametrize("form", SAVED)
def test_adding_a_rule_and_removing_it_gives_the_same_bytes(tmp_path, form, before):
    (path := tmp_path / f"allowlist.{'json' if form == 'json' else 'yaml'}").write_bytes(SAVED[form].encode())
    edit.add(path, {"name": "c", "host": "c.test"}, actor="test", before=before)
    assert "".join(names(path)) == {"a": "cab", "b": "acb", None: "abc"}[before]
    edit.remove(path, "c", actor="test")
    assert path.read_bytes() == SAVED[form].encode()


def test_one_of_5000_rules_is_removed_and_every_comment_stays(path):
    path.write_text(text := "rules:\n" + "".join(f"  # about {n}\n  - host: h{n}.test\n" for n in range(5000)))
    edit.remove(path, "h2500.test", actor="test")
    assert path.read_text() == text.replace("  - host: h2500.test\n", "")


@pytest.mark.parametrize("text", ["1e3", "007", "no", "null", "a #b", "2030-01-01", "*x", "😀"])
def test_text_that_yaml_could_misread_is_written_as_text(path, text):
    for host in "a.test", "b.test":
        edit.add(path, {"host": host, "subjects": [text]}, actor="test")
    assert [entry.subjects for entry in Allowlist.read(path).entries] == [(text,)] * 2


def test_an_edit_that_would_disturb_other_rules_is_refused(path):
    path.write_text(text := "rules:\n- {name: a, host: a.test, methods: &m [GET]}\n- {host: b.test, methods: *m}\n")
    with pytest.raises(ConfigError, match="edit it by hand"):
        edit.remove(path, "a", actor="test")
    assert (path.read_text(), log.edits()) == (text, [])


def test_concurrent_edits_lose_nothing_and_keep_a_link_and_its_mode(path, tmp_path):
    path.write_text("")
    path.chmod(0o640)
    (link := tmp_path / "link.yaml").symlink_to(path)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: edit.add((link, path)[n % 2], {"host": f"h{n}.test"}, actor="test"), range(12)))
    assert len(names(path)) == 12
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    "field",
    [
        {"inject": {"A": "${env:HOME}"}},
        {"inject_query": {"a": "${file:key}"}},
        {"ca_file": "ca.pem"},
        {"addresses": ["10.0.0.0/8"]},
        {"passthrough": True},
    ],
)
def test_an_edit_over_the_network_cannot_touch_secrets_or_the_hosts_network(path, field):
    edit.add(path, {"name": "local", "host": "a.test", **field}, actor="ana")
    with pytest.raises(BadRequest, match="over the network"):
        edit.add(path, {"host": "b.test", **field}, actor="key", remote=True)
    with pytest.raises(BadRequest, match="over the network"):
        edit.remove(path, "local", actor="key", remote=True)
    with pytest.raises(BadRequest, match="already has a rule"):
        edit.add(path, {"name": "local", "host": "b.test"}, actor="key", remote=True)
    edit.add(path, {"host": "b.test"}, actor="key", remote=True)
    assert names(path) == ["local", "b.test"]


def test_a_secret_typed_into_the_file_is_neither_listed_nor_recorded(path):
    edit.add(path, {"host": "a.test", "inject": {"Authorization": "Bearer typed-token"}}, actor="ana")
    assert "typed-token" not in json.dumps([Allowlist.read(path).to_json(), log.edits()])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_text_that_looks_like_a_number_stays_as_it_was_typed(path):
    rule = "{host: a.test, ports: 81, subjects: [0xAB, 1e3], inject: {X-Version: 1.10}}"
    path.write_text(f"version: 1\nrules: [{rule}]\nbudget: {{requests: 5, sent: 1e3}}")
    allowlist = Allowlist.read(path)
    (entry,) = allowlist.entries
    assert (entry.ports, entry.subjects, entry.inject) == ((81,), ("0xAB", "1e3"), {"X-Version": "1.10"})
    assert allowlist.budget == Budget(5, 1000)
