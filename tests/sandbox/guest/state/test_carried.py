"""A session that starts from a snapshot goes on exactly as the session that it was taken of does.

A case in the text files is two cells. The second one runs in both sessions.
"""

import re
from pathlib import Path

import pytest

HERE = Path(__file__).parent
QUICK = ("numpy", "pandas")
COMPARE = """
import zlib
for _ in range(2):
    seen = {}
    for thing in made:
        print(type(thing), zlib.crc32(ascii(describe(thing, seen)).encode()))
    write_to(made)
"""


def cases(file):
    found = re.findall(r"(?ms)^### ([\w-]+)\n(.*?)^---\n(.*?)(?=^###|\Z)", (HERE / file).read_text("utf-8"))
    slow = [pytest.mark.slow] * (file == "libraries.txt")
    return [pytest.param(*cells, id=name, marks=[] if name in QUICK else slow) for name, *cells in found]


def assert_goes_on_alike(runner, first, second):
    with runner.session() as session:
        assert (result := session.run(first)).exit_code == 0, result.stderr
        snapshot = session.snapshot()
        assert snapshot.skipped == {}
        expected = session.run(second)
    assert expected.exit_code == 0, expected.stderr
    with runner.session(snapshot=snapshot) as branch:
        again = branch.snapshot()  # what was loaded can be saved
    with runner.session(snapshot=again) as branch:
        result = branch.run(second)
    assert (result.stderr, result.stdout.splitlines()) == (expected.stderr, expected.stdout.splitlines())
    assert again.skipped == {}
    return result.stdout


@pytest.mark.parametrize(("first", "second"), [*cases("python.txt"), *cases("libraries.txt")])
def test_a_case(sandbox, first, second):
    assert assert_goes_on_alike(sandbox, first, second)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_random_objects_come_back_equal_and_share_what_they_shared(sandbox, seed):
    first = (HERE / "random_objects.py").read_text("utf-8") + f"made = fill({seed}, 80)"
    assert assert_goes_on_alike(sandbox, first, COMPARE).count("\n") > 200
