"""What `reachbox run --out` replaces, and what it leaves alone."""

import os
import pathlib
import struct
import subprocess

import pytest

from reachbox.sandbox.host import outputs
from reachbox.sandbox.host.outputs import OutFolder
from tests.sandbox.test_command import RUN

HALF = "import os\nreport = open('report.csv', 'w')\nreport.write('half'); report.flush()\n"


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("ending", "options", "code"),
    [
        ("while True: pass", ["--timeout", "0.5"], 124),
        ("b'x' * 2**28", ["--memory", "64m"], 137),
        ("os.abort()", [], 134),
        ("os.system('cat /dev/zero > /tmp/full');", [], 125),
    ],
)
def test_a_run_that_was_cut_short_replaces_nothing(cli, native, tmp_path, ending, options, code):
    (tmp_path / "report.csv").write_text("good")
    done = cli("run", "-c", HALF + ending, "--out", tmp_path, *options)
    assert tree(tmp_path)["report.csv"] == "good"
    ((name, text),) = tree(tmp_path).items() - {("report.csv", "good")}
    assert (done.returncode, text, name in done.stderr) == (code, "half", True)


def test_the_scripts_own_copy_is_never_output(cli, native, tmp_path):
    (tmp_path / "main.py").write_text("mine")
    code = "import pathlib\nfor file in pathlib.Path().glob('*.py'): file.write_text('# ok\\n' + file.read_text())"
    done = cli("run", "-c", code, "--out", tmp_path)
    assert (tree(tmp_path), "left out main.py" in done.stderr) == ({"main.py": "mine"}, True)


def test_an_input_that_is_written_again_arrives_and_what_is_left_out_is_named(cli, native, tmp_path):
    (given := tmp_path / "in").mkdir()
    (given / "clean").write_text("a")
    (given / "untouched").write_text("b")
    (given / "link").symlink_to("clean")
    done = cli("run", "-c", "open('in/clean', 'w').write('a');", "--file", "in", "--out", "out", cwd=tmp_path)
    assert (tree(tmp_path / "out"), "left out in/link" in done.stderr) == ({"in/clean": "a"}, True)


def test_data_inside_the_out_folder_is_not_written_to(cli, native, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/a").write_text("input")
    done = cli("run", "--lang=bash", "-c", "mkdir d; echo -n x | tee d/a b", "--data=d", "--out=.", cwd=tmp_path)
    assert (done.returncode, tree(tmp_path)) == (125, {"d/a": "input", "b": "x"})


def test_an_out_folder_that_becomes_the_data_is_not_written_to(tmp_path):
    (tmp_path / "out").mkdir()
    folder = OutFolder(tmp_path / "out", [], data=tmp_path / "latest")
    (tmp_path / "latest").symlink_to("out")
    assert folder.write({"a": b""}) == {"a": "it would write in the data folder"}


@pytest.mark.parametrize(("options", "ending"), [([], "while True: pass"), (["--json"], "")], ids=str)
def test_files_arrive_though_nobody_reads_the_output(native, tmp_path, options, ending):
    reading, writing = os.pipe()
    os.close(reading)
    words = [*RUN, *options, "--out", tmp_path, "-c", f"print(open('a', 'w').write('x'))\n{ending}"]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=writing, stderr=writing)
    os.close(writing)
    assert (done.returncode, [*tree(tmp_path).values()]) == (141, ["x"])


@pytest.mark.parametrize(("before", "after"), [(0o600, 0o600), (0o664, 0o664), (0o755, 0o755), (0o6755, 0o755)])
def test_a_replaced_file_keeps_its_mode_and_owner(tmp_path, before, after):
    (path := tmp_path / "a").write_text("old")
    owner = (os.getuid(), os.getgid()) if os.getuid() else (1234, 4321)
    os.chown(path, *owner)
    path.chmod(before)
    assert OutFolder(tmp_path, []).write({"a": b"new"}) == {}
    info = path.stat()
    assert (path.read_text(), info.st_mode & 0o7777, info.st_uid, info.st_gid) == ("new", after, *owner)


def test_a_replaced_file_keeps_its_access_list(tmp_path):
    """Without it, the list's mask would become the rights of the whole group."""
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # user::rw, user:1234:r, mask::r
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    (path := tmp_path / "a").touch()
    os.setxattr(path, "system.posix_acl_access", listed)
    OutFolder(tmp_path, []).write({"a": b"new"})
    assert os.getxattr(path, "system.posix_acl_access") == listed


def test_names_that_windows_reserves_are_refused_without_pathlibs_help(monkeypatch):
    """Simulates Python 3.15, which has no `is_reserved`. Windows itself is not run."""
    monkeypatch.delattr(pathlib.PurePath, "is_reserved", raising=False)
    reserved = ["nul", "CON.txt", "com1.tar.gz", "LPT¹", "aux .c", "conout$", "a:b", "a.", "a ", "a?"]
    assert [name for name in reserved if not outputs._windows_problem(["d", name])] == []
    assert [name for name in ("null", "com10", "a.con", "报告.csv") if outputs._windows_problem([name])] == []
