import gc

import pytest

from reachbox import ConfigError
from reachbox.config.yaml import Document, collector_paused


def parse(text, name="f.yaml"):
    return Document.parse(text if isinstance(text, bytes) else text.encode(), name)


def test_values_mean_what_yaml_1_2_says():
    text = "[no, on, 010, 12:30, 2026-01-01, orders:read, =, True, ~, -3, 0x1f, 1.5, 1e3, 1.2.3]"
    words = ["no", "on", "010", "12:30", "2026-01-01", "orders:read", "="]
    assert parse(text).data == [*words, True, None, -3, 31, 1.5, 1000.0, "1.2.3"]
    assert parse("# nothing\n").data == {}


def test_merges_may_be_overridden_and_reused():
    text = "a: &a {x: 1, y: 1}\nb: {in: &b {<<: *a, y: 2}}\nc: {<<: *b, x: 3}\nd: *b"
    data = parse(text).data
    assert (data["c"], data["d"]) == ({"x": 3, "y": 2}, {"x": 1, "y": 2})


def test_merges_of_merges_stay_small():
    lines = ["m0: &m0 {x: 1}", *(f"m{n}: &m{n} {{<<: [*m{n - 1}, *m{n - 1}]}}" for n in range(1, 60))]
    assert parse("\n".join(lines)).data["m59"] == {"x": 1}


def test_json_is_read_as_json():
    document = parse('{\n"a": "\\ud83d\\ude00"}', "spec.json")
    assert document.data == {"a": "😀"}
    assert str(document.error(("a",), "wrong")).endswith("a: wrong")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "f.yaml:3: duplicate key 'a'"),
        ("a:\n\tb: 1", "f.yaml:2: .*the tab"),
        ("a:\xa01\nb: 2", "f.yaml:2: .*no-break space"),
        ("```yaml\na: 1\n```", "f.yaml:1: .*Markdown fence"),
        ("a: 1\n---\nb: 2", "f.yaml:2: "),
        ("a: 1\nb: 订单".encode("gbk"), "f.yaml:2: .*UTF-8"),
        ("a: !!python/name:os.getcwd", "f.yaml:1: "),
        ("a: !!bool maybe", "f.yaml: "),
        ("- " * 200_000, "nested too deeply|nesting depth"),
        ("a: &a [*a, *a, *a, *a]", "aliases"),
    ],
    ids=range(10),
)
def test_a_bad_file_gives_one_line(text, message):
    with pytest.raises(ConfigError, match=message) as caught:
        parse(text)
    assert "\n" not in str(caught.value)


def test_a_location_has_the_line_of_its_deepest_known_part():
    document = parse("# title\nrules:\n  - host: a\n  - host: b\n    port: 1\n")
    assert [document.line(at) for at in ((), ("rules", 1, "port"), ("rules", 1, "absent"))] == [1, 5, 4]


def test_a_load_that_begins_as_another_ends_leaves_the_collector_on(monkeypatch):
    other = collector_paused()
    other.__enter__()
    monkeypatch.setattr(gc, "isenabled", lambda: bool(other.__exit__(None, None, None)))  # it was still off
    with collector_paused():
        monkeypatch.undo()
    assert gc.isenabled()
