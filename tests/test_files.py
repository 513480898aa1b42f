"""Atomic writes, and the edits that a watcher must notice."""

import os
import stat

import pytest

from reachbox.files import Watcher, drafted, replace_file, replace_files, stamp


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_is_private_unless_asked_and_an_old_one_keeps_its_mode(tmp_path):
    (plain := tmp_path / "plain").write_bytes(b"")
    replace_file(tmp_path / "private", b"a")
    replace_files({tmp_path / "made" / "shared": b"a"}, private=False)
    assert (mode(tmp_path / "private"), mode(tmp_path / "made" / "shared")) == (0o600, mode(plain))
    plain.chmod(0o640)
    replace_file(plain, b"b")
    assert (plain.read_bytes(), mode(plain)) == (b"b", 0o640)


def test_a_file_with_the_longest_name_is_written(tmp_path):
    replace_file(path := tmp_path / ("n" * 255), b"a")
    assert path.read_bytes() == b"a"


def test_a_draft_that_is_not_used_leaves_nothing(tmp_path):
    with drafted(tmp_path / "file", b"a") as draft:
        assert draft.read_bytes() == b"a"
    assert not list(tmp_path.iterdir())


def test_files_are_replaced_through_links_and_removed(tmp_path):
    real, link, gone = (tmp_path / name for name in ("real", "link", "gone"))
    real.touch()
    gone.touch()
    link.symlink_to(real)
    replace_files({link: b"new"}, remove=[gone])
    assert link.is_symlink() and real.read_bytes() == b"new" and not gone.exists()


def test_one_file_that_cannot_be_written_is_named_and_none_changes(tmp_path):
    (first := tmp_path / "first").write_bytes(b"old")
    with pytest.raises(OSError, match="second") as caught:
        replace_files({first: b"new", first / "second": b""}, remove=[first])
    assert caught.value.filename == str(first / "second")
    assert first.read_bytes() == b"old" and list(tmp_path.iterdir()) == [first]


def test_a_file_that_cannot_be_looked_at_is_not_taken_for_absent(tmp_path):
    (loop := tmp_path / "loop").symlink_to(loop)
    assert stamp(loop) and stamp(tmp_path / "absent") is None


def version(folder, name):
    """Every version has the same size and time, as an archive or a build may leave them."""
    (folder / name).mkdir()
    (path := folder / name / "a.yaml").write_text(name)
    os.utime(path, (0, 0))
    return path


def rename_over_it(folder):
    version(folder, "v2").replace(folder / "v1" / "a.yaml")


def swap_the_link(folder):
    (folder / "next").symlink_to(version(folder, "v2").parent)
    (folder / "next").replace(folder / "current")


def replace_the_folder(folder):
    (folder / "v1").rename(folder / "old")
    version(folder, "v2").parent.rename(folder / "v1")


def make_a_folder(folder):
    version(folder, "later")


def remove_it(folder):
    (folder / "v1" / "a.yaml").unlink()


@pytest.mark.parametrize("change", [rename_over_it, swap_the_link, replace_the_folder, make_a_folder, remove_it])
async def test_a_change_is_given_once_two_polls_agree_on_it(tmp_path, change):
    (tmp_path / "current").symlink_to(version(tmp_path, "v1").parent)
    watcher = Watcher(lambda: [stamp(tmp_path / name / "a.yaml") for name in ("current", "later")])
    await watcher.settled()
    before = await watcher.settled()
    change(tmp_path)
    during, after = await watcher.settled(), await watcher.settled()
    assert during is None and before and after and after != before
