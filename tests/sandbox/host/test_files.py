"""Files in and out, and the data folder."""

import os
import socket
import subprocess
import time
import zlib

import pytest

from reachbox import BadRequest, Limits, Runner, Unavailable
from reachbox.config.settings import state_dir
from tests.sandbox.processes import eventually


def test_only_what_was_made_or_changed_comes_back(runner):
    files = {
        "same": b"1",
        "edited": b"2",
        "gone": b"3",
        "数据/a b.txt": "内容",
        "rates.py": "VAT = 13",
        "mapped": b"abc",
    }
    code = """
import mmap, os, py_compile, rates, shutil
open("edited", "w").write("9"); os.remove("gone"); open("empty", "w")
os.makedirs("out/深"); shutil.copy("数据/a b.txt", "out/深/é.txt")
py_compile.compile("rates.py")
with open("mapped", "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
    view[0] = view[1]
"""
    result = runner.run(code, files=files)
    assert result.files == {"edited": b"9", "empty": b"", "out/深/é.txt": "内容".encode(), "mapped": b"bbc"}
    assert (result.deleted, result.skipped, result.files_complete) == (("gone",), {}, True)


def test_large_and_many_files_make_the_round_trip(runner):
    big = os.urandom(30_000_001)
    files = {"big": big} | {f"in/{n}": str(n).encode() for n in range(1000)}
    result = runner.run("mv big big2; mv in out", lang="bash", files=files)
    assert result.files == {"big2": big} | {f"out/{n}": str(n).encode() for n in range(1000)}


def test_what_is_not_a_plain_file_is_named_with_its_reason(runner):
    code = """
import os, socket
os.symlink("/etc/passwd", "link"); os.symlink("/etc", "folder-link"); os.mkfifo("pipe")
socket.socket(socket.AF_UNIX).bind("socket")
open("hole", "wb").truncate(2**40)
open(b"latin-\\xe9", "w"); open("new\\nline", "w")
os.makedirs("d/" * 40); open("d/" * 40 + "deep", "w")
os.mkdir("shut"); open("shut/locked", "w").write("kept"); os.chmod("shut/locked", 0); os.chmod("shut", 0); os.chmod(".", 0)
"""
    result = runner.run(code)
    assert result.files == {"shut/locked": b"kept"}
    assert result.skipped == {
        "link": "it is a symbolic link",
        "folder-link": "it is a symbolic link",
        "pipe": "it is a named pipe",
        "socket": "it is a socket",
        "hole": "its 1,099,511,627,776 bytes are more than /work can hold",
        "latin-\\udce9": "its name is not valid UTF-8",
        "new\\nline": "its name holds a control character",
        "d/" * 32 + "d": "it is more than 32 folders deep",
    }


def test_hard_links_cannot_multiply_what_comes_back(runner):
    code = "head -c 1M /dev/zero > a; for i in $(seq 50); do ln a link$i; done; echo x > small"
    result = runner.run(code, lang="bash", limits=Limits(work="4m"))
    assert sum(map(len, result.files.values())) <= 4 * 2**20
    assert result.files["small"] == b"x\n"
    assert len(result.files) + len(result.skipped) == 52


def test_the_number_of_files_is_capped(runner):
    result = runner.run("for n in range(10_050): open(str(n), 'w').close()")
    assert (len(result.files), len(result.skipped)) == (10_000, 50)


def test_a_callers_own_main_py_is_left_alone(runner):
    result = runner.run("import main\nmain.NAME", files={"main.py": "NAME = 'theirs'"})
    assert (result.value, result.files) == ("'theirs'", {})


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    (folder / "sub").mkdir(parents=True)
    (folder / "sub" / "a.csv").write_text("x\n1\n")
    return folder


def test_data_is_read_only_live_and_not_copied(backend, data):
    with (data / "huge").open("wb") as file:
        file.truncate(2**30)
    code = """
import os, pandas
with open("/data/huge", "rb") as file:
    size = sum(map(len, iter(lambda: file.read(2**22), b"")))
int(pandas.read_csv("/data/sub/a.csv").x.sum()), size, os.access("/data/sub/a.csv", os.W_OK), os.statvfs("/data").f_flag & 1
"""
    with Runner(backend, data=data, pool=1) as runner:
        assert runner.run(code, timeout=120).value == "(1, 1073741824, False, 1)"
        (data / "later").write_text("new")
        assert runner.run("open('/data/later').read()").value == "'new'"


def test_a_private_data_folder_is_read_or_refused_with_the_fix(backend, data):
    data.chmod(0o700)
    with Runner(backend, data=data, pool=0) as runner:
        if backend == "docker" and not os.getuid():
            with pytest.raises(Unavailable, match=r"chmod -R a\+rX"):
                runner.run("pass")
        else:
            assert runner.run("cat /data/sub/a.csv", lang="bash").stdout == "x\n1\n"


def test_a_mount_inside_data_is_never_writable(backend, data):
    if os.getuid():
        pytest.skip("mounting needs root")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=777", "tmpfs", data / "sub"], check=True)
    try:
        with Runner(backend, data=data, pool=0) as runner:
            try:
                assert "Read-only" in runner.run("touch /data/sub/new", lang="bash").stderr
            except Unavailable as error:
                assert "read-only on /data/sub" in str(error)
        assert not (data / "sub" / "new").exists()
    finally:
        subprocess.run(["umount", "--lazy", data / "sub"], check=True)


def test_data_with_a_socket_or_pipe_is_refused_even_if_that_appears_later(backend, data, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)  # as if every folder had been still for long
    with Runner(backend, data=data, pool=0) as runner:
        runner.run("pass")
        checked, probe = (data / "sub").stat().st_ctime_ns, data.with_name("probe")
        eventually(lambda: probe.write_text("x") and probe.stat().st_ctime_ns > checked)  # timestamps are coarse
        (data / "sub" / "new").mkdir()
        os.mkfifo(data / "sub" / "new" / "pipe")
        with pytest.raises(BadRequest, match=r"holds a pipe, .*new/pipe"):
            runner.run("pass")
    (data / "sub" / "new" / "pipe").unlink()
    monkeypatch.chdir(data)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("s")
        with pytest.raises(BadRequest, match="holds a socket"):
            Runner(backend, data=data)


def test_data_cannot_show_state_settings_or_the_allowlist(data, tmp_path):
    (tmp_path / "alias").symlink_to(state_dir())
    (state_dir() / "inner").mkdir()
    for folder in (state_dir().parent, state_dir() / "inner", tmp_path / "alias"):
        with pytest.raises(BadRequest, match="Reachbox's own"):
            Runner(data=folder)
    (data / "policy.yaml").write_text("version: 1\nrules: []\n")
    (data / "settings.yaml").write_text("{}")
    for options in ({"allowlist": data / "policy.yaml"}, {"config": data / "settings.yaml"}):
        with pytest.raises(BadRequest, match="Reachbox's own"):
            Runner(data=data, **options)


def test_an_engine_that_shows_another_folder_is_refused(data):
    from reachbox.sandbox.host.data import DataFolder

    for listed in ([], ["'other'"]):
        with pytest.raises(Unavailable, match="--file"):
            DataFolder(data, []).confirm(listed)


def test_a_file_that_is_written_again_as_it_was_is_named(runner):
    files = dict.fromkeys(("written", "renamed", "read", "chmod"), b"same") | {"large": bytes(2**20 + 1)}
    code = "echo -n same > written; cp renamed t; mv t renamed; cat read large > /dev/null; chmod +x chmod"
    result = runner.run(code, lang="bash", files=files)
    assert (result.files, result.rewritten) == ({}, ("renamed", "written"))


def test_a_change_is_seen_in_a_file_that_ends_in_its_own_crc(runner):
    old, new = (text + zlib.crc32(text).to_bytes(4, "little") for text in (b"old", b"new"))
    assert runner.run(f"open('a', 'wb').write({new})", files={"a": old}).files == {"a": new}


def test_reading_a_sessions_files_back_leaves_their_modes(runner):
    shut = "mkdir -p d/e; echo x | tee a d/e/b; chmod 200 a; chmod 0 d/e/b; chmod 400 d/e; chmod 500 d; chmod 700 ."
    with runner.session() as session:
        assert session.run(shut, lang="bash").files == {"a": b"x\n", "d/e/b": b"x\n"}
        look = "stat -c %a . a d d/e; chmod 700 d/e; stat -c %a d/e/b; cat d/e/c"
        seen = session.run(look, lang="bash", files={"d/e/c": "placed"})
    assert (seen.stdout.split(), seen.files, seen.rewritten) == (["700", "200", "500", "400", "0", "placed"], {}, ())
