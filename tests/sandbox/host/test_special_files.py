"""The search of the data folder for sockets and pipes, which must find what a walk of the whole folder would."""

import contextlib
import errno
import os
import random
import shutil
import socket
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from reachbox import BadRequest, Runner
from reachbox.sandbox.host import inotify, special_files
from reachbox.sandbox.host.data import DataFolder
from reachbox_guest import layout


def with_folders(root, count=150):
    for number in range(count):
        (root / str(number % 10) / str(number)).mkdir(parents=True)
    return root


def passes(data):
    """As a run checks it."""
    try:
        return data.is_unchanged() or not data.check()
    except BadRequest as error:
        assert "that a run could talk through" in str(error)
        return False


def watches():
    found = 0
    for info in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found += info.read_text().count("inotify wd:")
    return found


def paths_in(root):
    return sorted(Path(above, name) for above, folders, files in os.walk(root) for name in (*folders, *files))


def special(root):
    return [path for path in paths_in(root) if stat.S_ISFIFO(path.lstat().st_mode)]


def change(chance, data, outside):
    """Names are few, so that they are often used again. Half of what happens is outside, and may be moved in."""
    everything = paths_in(data) + paths_in(outside)
    folders = [data, outside, *(path for path in everything if path.is_dir() and not path.is_symlink())]
    new, old = chance.choice(folders) / chance.choice("abc"), chance.choice(everything or [data / "a"])
    steps = {
        lambda: (new / "a").mkdir(parents=True): 8,
        new.touch: 2,
        lambda: os.mkfifo(new): 2,
        lambda: new.symlink_to(chance.choice(folders)): 1,
        lambda: os.link(old, new, follow_symlinks=False): 1,
        lambda: old.rename(new): 6,
        lambda: (old.rename(outside / "x"), chance.choice(folders[2:] or [new]).rename(old)): 2,
        lambda: shutil.rmtree(old) if old in folders else old.unlink(): 2,
        lambda: (shutil.rmtree(data), data.mkdir()): 0.1,
        lambda: (data.rename(swap := data.with_name("swap")), outside.rename(data), swap.rename(outside)): 0.3,
    }
    if not os.path.lexists(new) or new in folders:
        with contextlib.suppress(OSError):
            chance.choices([*steps], steps.values())[0]()


@pytest.fixture(params=["watched", "partly watched", "out of watches", "polled"])
def way(request, monkeypatch):
    """The limits of inotify, and a network disk, are simulated."""
    monkeypatch.setattr(special_files, "FEW_FOLDERS", 2)
    monkeypatch.setattr(special_files, "FEW_ENTRIES", 2)
    start, add = inotify.Inotify.__init__, inotify.Inotify.add

    def add_a_few(self, *arguments):
        if (watch := add(self, *arguments)) > 12:
            raise OSError(errno.ENOSPC, "no more")
        return watch

    if request.param == "partly watched":
        monkeypatch.setattr(inotify.Inotify, "__init__", lambda self: start(self) or setattr(self, "share", 4))
    elif request.param == "out of watches":
        monkeypatch.setattr(inotify.Inotify, "add", add_a_few)
    elif request.param == "polled":
        monkeypatch.setattr(inotify, "_REPORTING", set())


@pytest.mark.parametrize(
    "meanwhile", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["between checks", "during them too"]
)
def test_random_changes_are_judged_as_a_walk_would(tmp_path, way, meanwhile, monkeypatch):
    chance, refusals, before = random.Random(1), 0, watches()
    (root := tmp_path / "data").mkdir()
    (outside := tmp_path / "outside").mkdir()
    data, look_at = DataFolder(root, []), special_files.SpecialFileSearch._look_at

    def look_and_change(*arguments):
        look_at(*arguments)
        if chance.random() < 0.1:
            change(chance, root, outside)

    for _ in range(120):
        for _ in range(chance.choice([1, 1, 2, 6])):
            change(chance, root, outside)
        if meanwhile:
            with monkeypatch.context() as patch:
                patch.setattr(special_files.SpecialFileSearch, "_look_at", look_and_change)
                passes(data)
        pipes = special(root)
        assert passes(data) == passes(data) == (not pipes)
        refusals += bool(pipes)
        for pipe in pipes if chance.random() < 0.8 else ():
            pipe.unlink()
    data.close()
    assert refusals and watches() == before


def test_a_check_looks_only_at_what_has_changed(tmp_path, monkeypatch):
    data, looks = DataFolder(with_folders(tmp_path), []), []
    lstat, scandir = os.lstat, os.scandir
    monkeypatch.setattr(os, "lstat", lambda path: looks.append(path) or lstat(path))
    monkeypatch.setattr(os, "scandir", lambda path: looks.append(path) or scandir(path))
    assert data.is_unchanged()
    (tmp_path / "3" / "13" / "new").touch()
    assert passes(data)
    assert looks == [str(tmp_path / "3" / "13" / "new")]


def test_a_pipe_is_found_after_more_events_than_the_kernel_keeps(tmp_path):
    data = DataFolder(with_folders(tmp_path), [])
    (one := tmp_path / "one").touch()
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 4 + 1):
        one.rename(tmp_path / "other").rename(one)
    os.mkfifo(tmp_path / "3" / "13" / "pipe")
    assert not passes(data)


def test_a_forked_process_does_not_take_its_parents_events(tmp_path):
    code = """
import os, sys
from reachbox.sandbox.host.data import DataFolder
data = DataFolder(sys.argv[1], [])
os.mkfifo(sys.argv[1] + "/3/13/pipe")
if os.fork():
    os.wait()
data.is_unchanged() or data.check()
"""
    done = subprocess.run([sys.executable, "-c", code, with_folders(tmp_path)], capture_output=True, text=True)
    assert done.stderr.count("BadRequest: data holds a pipe") == 2


def test_no_thread_passes_on_a_check_that_began_before_it_asked(tmp_path, monkeypatch):
    data, search = DataFolder(with_folders(tmp_path), []), special_files.SpecialFileSearch.search
    searched, asked = threading.Event(), threading.Timer(0.05, lambda: None)
    monkeypatch.setattr(special_files.SpecialFileSearch, "search", lambda s: (search(s), searched.set(), asked.join()))
    asked.start()
    (first := threading.Thread(target=data.check)).start()
    searched.wait()
    os.mkfifo(tmp_path / "pipe")
    assert not passes(data)
    first.join()


@pytest.mark.parametrize("folders", [1, 150])
def test_what_is_mounted_in_the_folder_is_searched_too(native, tmp_path, folders):
    code = """
import os, sys
from reachbox.sandbox.host.data import DataFolder
from reachbox_guest import syscalls
os.chdir(sys.argv[1])
data = DataFolder("data", [])
def report():
    before = data.devices
    try:
        data.is_unchanged() or data.check()
        print("same" if data.devices == before else "other")
    except Exception as error:
        print(str(error).split("/")[-1].split("'")[0])
syscalls.mount("tmpfs", "outside", "tmpfs", 0); report()
syscalls.mount("outside", "data/0/0", "", syscalls.MS_BIND); report()
os.mkfifo("outside/pipe"); report()
os.rename("outside/pipe", "outside/renamed"); report()
os.unlink("outside/renamed"); os.mkfifo("pipe"); open("data/plain", "w").close(); report()
syscalls.mount("pipe", "data/plain", "", syscalls.MS_BIND); report(); report()
"""
    with_folders(tmp_path / "data", folders)
    (tmp_path / "outside").mkdir()
    said = subprocess.check_output(["unshare", "-rm", sys.executable, "-c", code, tmp_path], text=True)
    assert said.split() == ["same", "other", "pipe", "renamed", "same", "plain", "plain"]


def test_runs_see_a_large_folder_change_at_once_and_none_starts_while_it_holds_a_socket(backend, tmp_path, monkeypatch):
    before, deep = watches(), with_folders(tmp_path / "data") / "3" / "13"
    monkeypatch.chdir(deep)
    with Runner(backend, data=tmp_path / "data") as runner:
        for text in ("new", "replaced"):
            (tmp_path / "next").write_text(text)
            (tmp_path / "next").replace(deep / "a")
            assert runner.run("cat /data/3/13/a", lang="bash").stdout == text
        with socket.socket(socket.AF_UNIX) as listener, pytest.raises(BadRequest, match="holds a socket"):
            listener.bind("a.sock")
            runner.run("pass")
        for name in ("a", "a.sock"):
            (deep / name).unlink()
        assert runner.run("ls /data/3/13", lang="bash").stdout == ""
        assert watches() == before + 161
    assert watches() == before


def test_a_folder_is_known_by_a_few_of_its_names(tmp_path):
    for number in range(200):
        (tmp_path / f"é{number}").touch()
    names = layout.some_names(tmp_path)
    assert (len(names), layout.has_any(tmp_path, names[-1:]), layout.has_any(tmp_path, ["'x'"])) == (64, True, False)
