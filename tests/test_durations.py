"""A time is written the same way wherever one is taken."""

import pytest

from reachbox import BadRequest, Limits
from reachbox.calls.spec import ToolSpec
from reachbox.config.settings import Settings
from reachbox.errors import ConfigError
from tests.conftest import require

SPELLINGS = [("30s", 30), ("30", 30), (30, 30), ("2m", 120), ("1.5 MIN", 90), ("250ms", 0.25), (".5", 0.5), ("1e1", 10)]


@pytest.mark.parametrize(("written", "seconds"), SPELLINGS)
def test_limits_settings_and_tool_files_take_a_unit(written, seconds, tmp_path):
    file = tmp_path / "reachbox.yaml"
    file.write_text(
        f"sandbox: {{limits: {{timeout: {written}}}, session_idle: {written}}}\ncalls: {{budget_s: {written}}}"
    )
    settings = Settings.load(file)
    tool = ToolSpec(name="t", summary="s", effect="read", scopes=(), timeout_s=written, budget_s=written)
    found = settings.sandbox.limits.timeout, settings.sandbox.session_idle, settings.calls.budget_s
    assert {*found, tool.timeout_s, tool.budget_s, Limits(timeout=written).timeout} == {seconds}


@pytest.mark.parametrize("written", ["30x", "s", "1m30s", "-3s"])
def test_what_is_not_a_time_is_named(written, tmp_path):
    with pytest.raises(BadRequest, match="is not a duration; write it like 30s"):
        Limits(timeout=written)
    (tmp_path / "reachbox.yaml").write_text(f"calls:\n  budget_s: {written}")
    with pytest.raises(ConfigError, match=f":2.*'{written}' is not a duration"):
        Settings.load(tmp_path / "reachbox.yaml")


def test_the_command_takes_a_unit(cli):
    done = cli("run", "--backend", require("native"), "--timeout", "200ms", "-c", "while True: pass")
    assert (done.returncode, "0.2 s" in done.stderr) == (124, True), done.stderr
