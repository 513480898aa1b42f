"""How the changes of two calls that began with the same workspace join."""

import itertools
import random
import stat

import pytest

from reachbox.sandbox.result import Attributes
from reachbox.tools.workspaces import Conflict, File, Manifest
from reachbox.tools.workspaces.changes import Changes

NOW = 1000


def file(mode=0o644, time=1):
    return Attributes(stat.S_IFREG | mode, time)


def folder(mode=0o755, time=1):
    return Attributes(stat.S_IFDIR | mode, time)


def changes(base, written=(), deleted=(), attributes=None, by="one"):
    return Changes(base, {path: File(f"{by}:{path}", 1) for path in written}, deleted, attributes, NOW)


START = {"a": file(), "d": folder(0o700), "d/b": file(), "e": folder()}
BASE = changes(None, ["a", "d/b"], attributes=START, by="base").applied_to(Manifest())


def both(first, second):
    return changes(BASE, *second, by="two").applied_to(changes(BASE, *first).applied_to(BASE))


@pytest.mark.parametrize(
    ("one", "two", "differences"),
    [
        (([], [], {"n": folder()}), ([], [], {"n": folder()}), {"n": folder()}),
        (
            (["n/x"], [], {"n": folder(), "n/x": file()}),
            (["n/y"], [], {"n": folder(), "n/y": file()}),
            {"n": folder(), "n/x": file(), "n/y": file()},
        ),
        (([], [], {"a": file(0o755)}), (["a"], [], {"a": file(time=2)}), {"a": file(0o755, 2)}),
        (([], [], {"a": file(0o755)}), ([], [], {"a": file(time=2)}), {"a": file(0o755, 2)}),
        (([], [], {"a": file(time=0)}), (["a"], [], {"a": file(time=2)}), {"a": file(time=2)}),
        (([], [], {"a": file(0o755)}), ([], ["a"], {}), {"a": None}),
        (([], [], {"e": folder(0o700)}), ([], ["e"], {}), {"e": None}),
        (([], ["e"], {}), ([], ["e"], {}), {"e": None}),
        (
            ([], ["d", "d/b"], {}),
            (["d/c"], [], {"d": folder(0o700, 2), "d/c": file()}),
            {"d": folder(0o700, 2), "d/b": None, "d/c": file()},
        ),
    ],
)
def test_changes_that_touch_no_contents_twice_join_in_either_order(one, two, differences):
    expected = {path: each for path, each in (START | differences).items() if each}
    assert both(one, two).attributes == both(two, one).attributes == expected


@pytest.mark.parametrize(
    ("one", "two"),
    [
        ((["a"], [], {"a": file()}), (["a"], [], {"a": file()})),
        ((["a"], [], {"a": file()}), ([], ["a"], {"a": folder()})),
        (([], [], {"a": file(0o755)}), ([], [], {"a": file(0o600)})),
        ((["n"], [], {"n": file()}), ([], [], {"n": folder()})),
        ((["e"], ["e"], {"e": file()}), (["e/x"], [], {"e/x": file()})),
        ((["e"], ["e"], {"e": file()}), ([], [], {"e/x": folder()})),
    ],
)
def test_changes_that_cannot_both_hold_conflict_in_either_order(one, two):
    for first, second in itertools.permutations([one, two]):
        with pytest.raises(Conflict):
            both(first, second)


def test_an_upload_makes_its_folders_stamps_the_one_that_it_adds_to_and_may_replace_an_empty_one():
    after = changes(None, ["d/new/x", "e"]).applied_to(BASE)
    made = {"d": folder(0o700, NOW), "d/new": folder(time=NOW), "d/new/x": file(time=NOW), "e": file(time=NOW)}
    assert after.attributes == START | made
    with pytest.raises(Conflict, match="both a file and a folder"):
        changes(None, ["d"]).applied_to(BASE)


def test_whatever_a_guest_reports_the_workspace_stays_a_tree():
    chance, paths = random.Random(1), ["a", "a/b", "a/b/c", "d", "d/b", "e"]
    seen, made = [Manifest()], 0
    for number in range(3000):
        written, deleted, described = (chance.sample(paths, chance.randrange(3)) for _ in range(3))
        attributes = {path: chance.choice([file, folder])(chance.choice([0o600, 0o755]), number) for path in described}
        base = chance.choice([None, *seen[-3:]])
        try:
            after = changes(base, written, deleted, chance.choice([None, attributes]), number).applied_to(seen[-1])
        except Conflict:
            continue
        assert {path for path, each in after.attributes.items() if not each.is_folder} == after.keys()
        assert {path.rpartition("/")[0] for path in after.attributes} <= {"", *after.folders}
        assert seen[-1].keys() - after.keys() <= {*deleted}
        assert after.size == len(after) and sorted(after.below("")) == sorted(after.attributes)
        after.version = number + 1
        for other in (Manifest(), *seen):
            assert sorted(other.below("")) == sorted(other.attributes)
            differing = {path for path in paths if other.entry(path) != after.entry(path)}
            assert after.differences(other) == other.differences(after) == differing
        seen, made = [*seen[-3:], after], made + 1
    assert made > 500
