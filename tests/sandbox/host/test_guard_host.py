"""Guards of the host's own folders: the one that runs read, and the ones that files come from and go to."""

import os
import time
from pathlib import Path

import pytest

from reachbox import BadRequest, Limits, Runner
from reachbox.config.settings import cache_dir
from reachbox.sandbox.host import inputs, outputs
from reachbox.sandbox.host.data import DataFolder
from reachbox.sandbox.host.outputs import OutFolder


@pytest.mark.parametrize("folders", [0, 101])
def test_a_pipe_that_appears_in_data_between_cells_stops_the_next(native, tmp_path, folders):
    for number in range(folders):
        (tmp_path / str(number)).mkdir()
    with Runner(native, data=tmp_path, pool=0) as runner, runner.session() as session:
        session.run("pass")
        os.mkfifo(tmp_path / "pipe")
        with pytest.raises(BadRequest, match="holds a pipe"):
            session.run("pass")


def test_a_pipe_made_in_the_same_tick_as_the_last_check_is_found(tmp_path, monkeypatch):
    """A filesystem with coarse timestamps is simulated."""
    stamp, lstat = os.lstat(tmp_path), os.lstat
    monkeypatch.setattr(time, "time_ns", lambda: stamp.st_ctime_ns + 10**9)
    monkeypatch.setattr(os, "lstat", lambda path: stamp if path == str(tmp_path) else lstat(path))
    data = DataFolder(tmp_path, [])
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadRequest, match="holds a pipe"):
        data.check()


def test_a_folder_that_a_run_could_enter_but_the_host_cannot_list_is_refused(tmp_path, monkeypatch):
    """The refusal to list is simulated, since root is never refused."""

    def refuse(_):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(BadRequest, match="cannot check"):
        patch.setattr(os, "scandir", refuse)
        DataFolder(tmp_path, [])


def test_data_cannot_show_a_settings_file_that_was_named_by_a_link(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "real.yaml").touch()
    (tmp_path / "link.yaml").symlink_to(tmp_path / "data" / "real.yaml")
    with pytest.raises(BadRequest, match="Reachbox's own"):
        DataFolder(tmp_path / "data", [tmp_path / "link.yaml"])


def test_a_link_in_a_folder_of_inputs_brings_nothing_of_the_hosts_along(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text("given")
    (tmp_path / "private").write_text("private")
    (tmp_path / "in" / "link").symlink_to(tmp_path / "private")
    assert inputs.read_inputs([tmp_path / "in"], None, Limits()) == {"in/a.csv": b"given"}


def test_out_refuses_a_name_that_leaves_it_whoever_chose_the_name(tmp_path):
    (tmp_path / "out").mkdir()
    assert "../beside" in OutFolder(tmp_path / "out", []).write({"../beside": b"x"})
    assert os.listdir(tmp_path) == ["out"]


def test_out_spares_the_cache_and_any_spelling_of_a_protected_name(tmp_path, monkeypatch):
    monkeypatch.setenv("REACHBOX_CACHE", str(tmp_path / "cache"))
    assert cache_dir() == tmp_path / "cache"
    files = {"cache/sitecustomize.py": b"x", "ALLOWLIST.yaml": b"x"}
    assert set(OutFolder(tmp_path, [tmp_path / "allowlist.yaml"]).write(files)) == set(files)
    assert os.listdir(tmp_path) == []


def test_out_does_not_write_one_file_over_another_that_the_disk_takes_for_it(tmp_path, monkeypatch):
    """A disk that ignores letter case is simulated."""
    joinpath = Path.joinpath
    monkeypatch.setattr(Path, "joinpath", lambda path, *parts: joinpath(path, *(str(part).lower() for part in parts)))
    assert list(OutFolder(tmp_path, []).write({"report": b"first", "REPORT": b"second"})) == ["REPORT"]
    assert (tmp_path / "report").read_bytes() == b"first"


@pytest.mark.parametrize("name", ["..\\up", "C:x", "a:stream", "NUL", "allowlist.yaml.", "allowlist.yaml "])
def test_a_name_that_windows_would_take_for_another_is_refused(name):
    assert outputs._windows_problem([name])
    assert not outputs._windows_problem(["report.csv"])


def test_a_private_files_new_content_is_never_readable_by_others_on_its_way(tmp_path, monkeypatch):
    (tmp_path / "a").touch(0o600)
    modes = []
    monkeypatch.setattr(os, "fchown", lambda descriptor, *_: modes.append(os.fstat(descriptor).st_mode & 0o777))
    OutFolder(tmp_path, []).write({"a": b"new"})
    assert modes == [0o600]


def test_a_replaced_file_whose_group_cannot_be_kept_gives_no_rights_to_the_new_group(tmp_path, monkeypatch):
    """Root stands for a user who is not in the file's group, by keeping `fchown` from working."""
    if os.getuid():
        pytest.skip("it needs root")
    (path := tmp_path / "a").touch()
    os.chown(path, -1, 4321)
    path.chmod(0o660)
    monkeypatch.setattr(os, "fchown", lambda *_: None)
    OutFolder(tmp_path, []).write({"a": b"new"})
    assert path.stat().st_mode & 0o777 == 0o600
