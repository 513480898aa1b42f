"""Added wheels, a user's own requirements, and first use."""

import subprocess
import sys

import pytest

from reachbox import BadRequest, ConfigError, Runner


def test_a_wheel_is_added_to_one_run_only(runner, wheel):
    code = "import sys\nwarm = 'pandas' in sys.modules\nimport greeting, pandas\ngreeting.TEXT, warm"
    assert runner.run(code, packages=[wheel]).value == "('hello', False)"
    assert runner.run("greet", lang="bash", packages=[wheel]).stdout == "hello\n"
    assert "No module named 'greeting'" in runner.run(code).stderr


@pytest.mark.parametrize(
    "package", ["-e .", "--index-url=x", "a @ file:///x", "git+file:///x", "./project", "x-1.tar.gz", "a\nb", "no.whl"]
)
def test_only_names_and_wheels_can_be_added(runner, package):
    with pytest.raises(BadRequest, match=r"cannot add|does not exist"):
        runner.run("pass", packages=[package])


def test_a_package_with_no_wheel_is_refused_unbuilt(native, tmp_path, monkeypatch):
    (source := tmp_path / "sourced-1.0").mkdir()
    (source / "setup.py").write_text(f"open({str(tmp_path / 'built')!r}, 'w')")
    subprocess.run(["tar", "czf", "sourced-1.0.tar.gz", source.name], cwd=tmp_path, check=True)
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    with Runner(native, pool=0) as runner, pytest.raises(BadRequest, match=r"wheels only.*no usable wheels"):
        runner.run("pass", packages=["sourced"])
    assert not (tmp_path / "built").exists()


def test_concurrent_first_uses_of_own_requirements_share_one_build(native, wheel, tmp_path, monkeypatch):
    (tmp_path / "requirements.txt").write_text(f"\ufeff# mine\r\n{wheel}\r\n")
    monkeypatch.setenv("REACHBOX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("REACHBOX_REQUIREMENTS", str(tmp_path / "requirements.txt"))
    command = [sys.executable, "-m", "reachbox", "run", "-c", "import greeting; greeting.main()"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    outputs = [process.communicate() for process in [subprocess.Popen(command, **pipes, umask=0o077) for _ in range(3)]]
    assert [stdout for stdout, _ in outputs] == ["hello\n"] * 3
    assert sum("installing the sandbox's packages" in stderr for _, stderr in outputs) == 1
    with Runner() as runner:
        assert "No module named 'pandas'" in runner.run("import pandas").stderr


def test_a_missing_requirements_file_is_named(backend, tmp_path):
    with (
        Runner(backend, requirements=tmp_path / "absent.txt") as runner,
        pytest.raises(ConfigError, match=r"absent\.txt"),
    ):
        runner.run("pass")
