"""What a run finds of the system: its programs, nothing installed beside them, and its system calls."""

import ast
import os
import shutil

import pytest

from reachbox import Runner
from reachbox.sandbox.backends.native.libseccomp import Libseccomp
from tests.conftest import require

PROGRAMS = {
    "awk": "awk 'BEGIN { print \"ok\" }'",
    "perl": "perl -MPOSIX -e 'print \"ok\\n\"'",
    "git": "git init -q r && test -d r/.git/hooks && echo ok",
    "curl": "echo ok > a && curl -s file:///work/a",
    "sqlite3": "sqlite3 :memory: \"select 'ok'\"",
    "gcc": "printf '#include <stdio.h>\\nint main() { puts(\"ok\"); }' | gcc -xc - && ./a.out",
    "node": "node -p '\"ok\"'",
    "java": "java -XshowSettings:security -version 2>/dev/null && echo ok",
    "Rscript": "Rscript --default-packages=base -e 'cat(\"ok\\n\")'",
    "soffice": "echo ok > a.csv && soffice --headless --convert-to xlsx a.csv > /dev/null 2>&1 && ls a.xlsx | sed s/.*/ok/",
    "file": "file -bL /bin/sh | grep -q ELF && echo ok",
    "fc-match": "fc-match serif > /dev/null && echo ok",
    "iconv": "echo ok | iconv -t cp1251",
    "date": "TZ=Asia/Tokyo date -d @0 +%H | sed s/09/ok/",
    "python3": "/usr/bin/python3 -c 'import sqlite3, ssl; ssl.create_default_context().get_ca_certs()[0]; print(\"ok\")'",
}

# For each distribution: a system folder, its kind, what programs there need, and what is only installed there.
LAYOUTS = {
    "debian": (
        "lib",
        "x86_64-linux-gnu/libc.so.6 gcc/cc1 jvm/java os-release",
        "systemd/a.service python3/a shop/.env",
    ),
    "ubuntu": ("lib", "aarch64-linux-gnu/gconv/a.so cargo/bin/coreutils/ls locale/C.utf8", "netplan/a snapd/a"),
    "fedora": ("lib", "libc.so.6 crt1.o gconv/a.so flexiblas/a.so node_modules/undici/a", "httpd/a sysimage/rpm/a"),
    "arch": ("lib", "ld-linux-x86-64.so.2 git-core/git perl5/a python3.13/os.py", "python3.13/site-packages/a udev/a"),
    "share": ("share", "zoneinfo/UTC misc/magic.mgc javazi-1.8/tzdb.dat fonts/a", "nginx/html/a webapps/a wordpress/a"),
}


@pytest.fixture(scope="module")
def shell():
    with Runner(require("native"), pool=0) as runner:
        yield lambda code: runner.run(code, lang="bash", timeout=100)


def test_each_ordinary_program_that_the_host_has_works(shell):
    present = [name for name in PROGRAMS if shutil.which(name, path="/usr/bin")]
    result = shell("\n".join(f"echo -n {name}:; {PROGRAMS[name]}" for name in present))
    assert (result.stdout.split(), result.stderr) == ([f"{name}:ok" for name in present], "")


def test_unit_files_and_applications_do_not_show(shell):
    installed = [*filter(os.path.exists, ("/usr/lib/systemd", "/usr/lib/tmpfiles.d", "/usr/share/doc"))]
    assert installed
    assert shell(f"find {' '.join(installed)} -type f").stdout == ""


def test_hiding_them_takes_no_more_mounts_for_a_container_to_copy(shell):
    assert int(shell("grep -cE '^[^ ]+ /(usr|etc|lib|s?bin)' /proc/mounts").stdout) <= 14


@pytest.mark.parametrize("name", LAYOUTS)
def test_other_distributions_layouts_are_told_apart_alike(tmp_path, name):
    """The layouts are simulated, by a few files of each."""
    from reachbox.sandbox.backends.native import system

    kind, needed, installed = LAYOUTS[name]
    paths = f"{needed} {installed}".split()
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    hidden = tuple(f"{entry}/" for entry in system.scan(str(tmp_path), kind)[1])
    assert [path for path in paths if not f"{path}/".startswith(hidden)] == needed.split()


def test_an_unlisted_or_unassigned_system_call_is_missing_and_a_forbidden_one_is_refused(runner):
    number = Libseccomp().number
    missing = [*map(number, ("mincore", "mbind", "sched_setattr", "seccomp", "clone3")), 400, 1000]
    code = f"""
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
[libc.syscall(number, 0, 0, 0, 0, 0, 0) and ctypes.get_errno() for number in {[*missing, number("unshare")]}]
"""
    assert ast.literal_eval(runner.run(code).value) == [38] * len(missing) + [1]
