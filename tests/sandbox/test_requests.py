"""Bad input gets one clear line, and nothing runs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reachbox import BadRequest, Limits, Runner
from reachbox.sandbox.request import RunRequest
from reachbox.units import format_size, parse_size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"files": {"../x": b""}}, r"'\.\./x': its name holds '\.\.'"),
        ({"files": {"/etc/x": b""}}, "absolute"),
        ({"files": {"a//b": b""}}, "empty part"),
        ({"files": {"": b""}}, "empty part"),
        ({"files": {"a\0": b""}}, "control character"),
        ({"files": {"x" * 256: b""}}, "too long"),
        ({"files": {"a": b"", "./a": b""}}, "twice"),
        ({"files": {"a": b"", "a/b": b""}}, "both a file and a folder"),
        ({"files": {"a": 1}}, "bytes or text, not int"),
        ({"files": ["a"]}, "must be a dict"),
        ({"files": dict.fromkeys(map(str, range(10_001)), b"")}, "over the limit of 10,000"),
        ({"files": {"a": bytes(2**21)}, "limits": Limits(work="1m")}, "more than /work holds .1m.*--data"),
        ({"stdin": bytes(2**25), "limits": Limits(memory="32m")}, "of the 32m of memory"),
        ({"code": "#" * (2**22 + 1)}, "code is over 4m"),
        ({"code": "\ud800"}, "lone surrogate"),
        ({"code": None}, "bytes or text"),
        ({"lang": "ruby"}, "python, bash, javascript or r, not 'ruby'"),
        ({"args": "abc"}, "list of strings"),
        ({"args": ["a\0"]}, "NUL"),
        ({"args": ["x" * 2**17]}, "limited to 120k"),
        ({"env": {"A=B": "c"}}, "cannot name"),
        ({"env": {"A": 1}}, "strings, not int"),
        ({"timeout": 0}, "timeout must be from"),
        ({"timeout": float("nan")}, "timeout must be from"),
        ({"timeout": "soon"}, "timeout 'soon' is not a duration"),
        ({"limits": {"memory": "1g"}}, "reachbox.Limits"),
    ],
)
def test_a_bad_request_is_refused_before_any_backend_opens(options, message):
    with Runner() as runner:
        with pytest.raises(BadRequest, match=message) as refusal:
            runner.run(**{"code": "pass", **options})
        assert runner.backend == "auto"
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "limit", [{"memory": "lots"}, {"memory": 512}, {"memory": "-1g"}, {"cpus": 0}, {"pids": 1.5}, {"pids": True}]
)
def test_a_bad_limit_is_named(limit):
    with pytest.raises(BadRequest, match=next(iter(limit))):
        Limits(**limit)


def test_sizes_are_read_as_people_type_them():
    assert {parse_size(text) for text in ("512m", "512M", "512MB", " 512 MiB ", "0.5g", 2**29)} == {2**29}
    assert format_size(1536 * 2**20) == "1.5g"


@settings(derandomize=True, max_examples=300)
@given(st.text("ab./\\\0é", max_size=8))
def test_a_name_that_is_accepted_stays_under_work(name):
    import posixpath

    try:
        (accepted,) = RunRequest("", Limits(), files={name: b""}).files
    except BadRequest:
        return
    assert posixpath.normpath(f"/work/{accepted}") == f"/work/{accepted}"
