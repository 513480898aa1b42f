"""Whatever works under `python main.py` works here, with the same output, files and exit code."""

import sys

import pytest

from tests.sandbox.guest import programs
from tests.sandbox.guest.plain_python import outcome, under_plain_python


@pytest.fixture(scope="session")
def same_version(runner):
    return runner.run("import sys\nsys.version_info[:2]").value == repr(sys.version_info[:2])


@pytest.mark.parametrize("name", programs.STANDARD)
def test_an_ordinary_program_behaves_the_same(runner, same_version, name):
    code = programs.STANDARD[name]
    expected = under_plain_python(code) if same_version else under_cold_python(runner, code)
    assert outcome(runner.run(code)) == expected


def under_cold_python(runner, code):
    return outcome(runner.run('rm "$0"; exec python main.py', lang="bash", files={"main.py": code}, timeout=60))


@pytest.mark.parametrize("name", programs.DATA)
def test_a_data_program_behaves_the_same_warm_as_cold(runner, name):
    code = programs.DATA[name]
    expected = under_cold_python(runner, code)
    assert expected[0] == (name == "pandas-error"), expected
    assert outcome(runner.run(code, timeout=60)) == expected


def test_a_variable_read_at_start_up_takes_effect(runner):
    hashes = {runner.run("import pandas\nhash('a')", env={"PYTHONHASHSEED": "7"}).value for _ in range(2)}
    assert hashes == {
        runner.run("python -c \"print(hash('a'))\"", lang="bash", env={"PYTHONHASHSEED": "7"}).stdout.strip()
    }
    assert runner.run("import time\ntime.timezone", env={"TZ": "EST5"}).value == "18000"
    assert runner.run("assert False", env={"PYTHONOPTIMIZE": "1"}).status == "ok"
    assert runner.run("print('é')", env={"PYTHONIOENCODING": "ascii:replace"}).stdout == "?\n"


@pytest.mark.parametrize("file", ["pandas.py", "json.py", "random/__init__.py", "typing.py", "enum.py"])
def test_a_file_that_shadows_a_preloaded_module_wins(runner, file):
    name = file.partition("/")[0].removesuffix(".py")
    assert runner.run(f"import {name}\n{name}.MINE", files={file: "MINE = 1"}).value == "1"


def test_a_matplotlibrc_beside_the_script_is_read(runner):
    code = "import matplotlib.pyplot as plt\nplt.rcParams['lines.linewidth']"
    assert runner.run(code, files={"matplotlibrc": "lines.linewidth: 7"}).value == "7.0"


def test_a_bash_script_saved_on_windows_runs(runner):
    assert runner.run("\ufeffif true; then\r\n  echo hi\r\nfi\r\n", lang="bash").stdout == "hi\n"


def test_what_outlives_a_script_gets_a_moment_and_is_then_killed_aloud(runner):
    result = runner.run("exec > >(sleep 0.05; tee log); echo hi", lang="bash")
    assert outcome(result) == (0, "hi\n", "", {"log": b"hi\n"})
    result = runner.run("sleep 99 &", lang="bash", timeout=0.3)
    assert (result.status, result.limits_hit) == ("ok", ()) and "outlived the script" in result.stderr


def test_a_daemon_thread_that_is_printing_does_not_abort_the_exit(runner):
    code = "import threading, time\ndef talk():\n    while True: print()\n"
    result = runner.run(code + "threading.Thread(target=talk, daemon=True).start(); time.sleep(0.01)")
    assert (result.exit_code, result.stderr) == (0, "")
