"""The pure policy. No address or name here is ever resolved or dialled."""

import fnmatch
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbox_proxy.masking import StreamMask, mask
from reachbox_proxy.policy import EgressRequest, Malformed, Policy, Rule, address_refusal, parse_host

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
SOON = datetime.now(UTC) + timedelta(days=1)


def allows(rule, url, method="GET"):
    return Policy((rule,)).check(method, url, "local").allowed


def test_the_policy_imports_neither_mitmproxy_nor_the_runner():
    code = "import sys, reachbox_proxy.policy; print({'mitmproxy', 'reachbox'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("typed", "parsed"),
    [
        ("Faß.Test", "xn--fa-hia.test"),
        ("ok。test", "ok.test"),
        ("my_api.test.", "my_api.test"),
        ("[2001:DB8:0::1]", "2001:db8::1"),
        ("[::ffff:10.0.0.1]", "10.0.0.1"),
    ],
)
def test_a_host_has_one_spelling(typed, parsed):
    assert parse_host(typed) == parsed


def test_odd_hosts_are_refused():
    numeric = ["2130706433", "0x7f000001", "0x7f.1", "0177.0.0.1", "127.1", "1.2.3.4.5", "１２７.１", "[1.2.3.4]"]
    other = ["", ".", "ok.test..", "a..test", "-a.test", "ok.test\0", "ok.test\n", "ok%2etest", "a b", "*.test"]
    for text in (*numeric, *other, "[fe80::1%eth0]", "a" * 64 + ".test", "a." * 130 + "test", "ok.test\\x", "\udc80"):
        with pytest.raises(Malformed):
            parse_host(text)


def test_an_ip_literal_needs_its_own_rule_and_if_private_its_range():
    assert allows(Rule("r", "8.8.4.4"), "https://8.8.4.4/")
    assert not allows(Rule("r", "*.8.4.4"), "https://8.8.4.4/")
    assert not allows(Rule("r", "10.0.0.1"), "https://10.0.0.1/")
    assert allows(Rule("r", "10.0.0.1", addresses=(ip_network("10.0.0.0/24"),)), "https://[::ffff:10.0.0.1]/")


def test_only_public_addresses_are_open_by_default():
    ipv4 = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 169.254.169.254 172.31.0.1 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1"
    ipv6 = ":: ::1 ::127.0.0.1 ::ffff:127.0.0.1 fd00::1 fe80::1%1 fec0::1 ff02::1 2001:db8::1"
    assert [address for address in f"{ipv4} {ipv6}".split() if not address_refusal(address)] == []
    assert not any(map(address_refusal, ["8.8.8.8", "100.128.0.1", "::ffff:8.8.8.8", "2606:4700::1"]))


@pytest.mark.parametrize("address", ["2002:7f00:1::", "2001:0:1::1", "64:ff9b::808:808", "64:ff9b:1::1"])
def test_no_rule_opens_a_translated_address(address):
    assert "never dialled" in address_refusal(address, (ip_network("::/0"),))


@pytest.mark.parametrize(
    "tail", [".", "..", "./x", ".%2E/x", "..;/x", "a\\b", "a%2Fb", "%5c", "%252e", "%zz", "%", "%00"]
)
def test_a_path_rule_refuses_what_servers_read_differently(tail):
    assert not allows(Rule("r", "ok.test", paths=("/a/*",)), f"https://ok.test/a/{tail}")
    assert allows(Rule("r", "ok.test"), f"https://ok.test/a/{tail}")


def test_paths_are_compared_decoded_and_without_the_query():
    rule = Rule("r", "ok.test", paths=("/café/*.csv", "/star%2A"))
    assert allows(rule, "https://ok.test/caf%C3%A9/x/..y.csv?a=../%2f")
    assert not allows(rule, "https://ok.test/café/x?.csv")
    assert allows(rule, "https://ok.test/star*")
    assert not allows(rule, "https://ok.test/starry")


def test_the_first_rule_that_matches_wholly_applies_alone():
    policy = Policy(
        (
            Rule("reads", "*.ok.test", paths=("/a",)),
            Rule("writes", "x.ok.test", methods=("POST",)),
            Rule("broken", "x.ok.test", fault="no secret"),
            Rule("sockets", "x.ok.test", websocket=True),
        )
    )
    decisions = [
        policy.check(method, url, "local")
        for method, url in [
            ("GET", "https://x.ok.test/a"),
            ("POST", "https://x.ok.test/a"),
            ("GET", "https://x.ok.test/b"),
            ("GET", "wss://x.ok.test/b"),
        ]
    ]
    assert [(d.allowed, d.rule.name) for d in decisions] == [
        (True, "reads"),
        (True, "writes"),
        (False, "broken"),
        (True, "sockets"),
    ]


@seeded
@given(st.text("ab/*", max_size=7), st.text("ab/", max_size=9))
def test_a_star_matches_as_fnmatch_does(pattern, path):
    rule = Rule("r", "ok.test", paths=(f"/{pattern}",))
    assert allows(rule, f"https://ok.test/{path}") == fnmatch.fnmatchcase(path, pattern)


@seeded
@given(st.lists(st.sampled_from([*"ab1.:/@[]%?#\\ \0é", "ok.test", "::1", "0x", ":443"]), max_size=8).map("".join))
def test_a_url_is_refused_or_reads_back_the_same(rest):
    try:
        request = EgressRequest.parse("GET", f"https://{rest}")
    except Malformed:
        assert not allows(Rule("r", "ok.test"), f"https://{rest}")
    else:
        assert EgressRequest.parse("GET", request.url) == request


rules = st.builds(
    Rule,
    name=st.just("r"),
    host=st.sampled_from(["a.ok.test", "*.ok.test"]),
    schemes=st.sampled_from([("https",), ("https", "http")]),
    methods=st.sampled_from([("GET",), ("GET", "POST")]),
    paths=st.sampled_from([None, ("/*",), ("/a*",), ("/a",), ("/*b",)]),
    subjects=st.sampled_from([None, ("ana",)]),
    websocket=st.booleans(),
)


@seeded
@given(rules, rules)
def test_a_rule_reported_as_shadowed_never_applies(first, second):
    policy = Policy((first, second))
    applies = any(
        policy.check(method, f"{scheme}://{host}.ok.test{path}", subject).rule is second
        for method in ("GET", "POST")
        for scheme in ("https", "http", "wss")
        for host in "ab"
        for path in ("/", "/a", "/ab", "/b", "/ac")
        for subject in ("ana", "bob")
    )
    assert not (applies and list(policy.shadowed()))


def test_shadowing_is_reported_unless_the_first_rule_ends_sooner():
    narrow = Rule("narrow", "a.ok.test", paths=("/x/*",))
    assert "narrow is shadowed by rule wide" in next(Policy((Rule("wide", "*.test"), narrow)).shadowed())
    assert not list(Policy((Rule("wide", "*.test", expires=SOON), narrow)).shadowed())


@seeded
@given(st.lists(st.text("abc\n", min_size=1, max_size=5), max_size=12))
def test_masking_does_not_depend_on_where_chunks_end(chunks):
    secrets, whole = ("ab", "abca", "cc"), "".join(chunks).encode()
    stream = StreamMask(secrets)
    masked = b"".join(stream.feed(chunk.encode()) for chunk in [*chunks, ""])
    assert masked == mask(whole, secrets)
    assert len(masked) == len(whole)
    assert not any(secret.encode() in masked for secret in secrets)


def test_what_is_held_back_says_nothing_of_the_secret_and_whole_lines_pass_at_once():
    assert StreamMask(("secret",)).feed(b"guess: sec") == StreamMask(("secret",)).feed(b"guess: xyz")
    assert StreamMask(("secret",)).feed(b"data: 1\n\n") == b"data: 1\n\n"
