import re
import subprocess
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest

from reachbox import ConfigError
from reachbox.settings import VARIABLES, Settings, config_dir

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"


def load(folder, text):
    (folder / "reachbox.yaml").write_text(text)
    return Settings.load(folder / "reachbox.yaml")


def test_nothing_is_discovered_in_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "reachbox.yaml").write_text("tools: [evil/]")
    monkeypatch.chdir(tmp_path)
    assert Settings.load() == Settings()
    (config_dir() / "reachbox.yaml").write_text("tools: [tools/]")
    assert Settings.load().tools == (config_dir() / "tools",)


def test_variables_override_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("REACHBOX_POOL", "5")
    monkeypatch.setenv("REACHBOX_DATABASE_URL", "postgresql://me:hunter2@db/x")
    settings = load(tmp_path, "sandbox: {pool: 1, queue: 3}")
    assert (settings.sandbox.pool, settings.sandbox.queue) == (5, 3)
    assert settings.database_url.endswith("@db/x")
    assert "hunter2" not in repr(settings)
    monkeypatch.setenv("REACHBOX_POOL", "many")
    with pytest.raises(ConfigError, match=r"^REACHBOX_POOL: "):
        Settings.load()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tools: []\ncalls:\n  budget: 5", r":3: calls.budget: unknown key"),
        ("calls: {audit_reads: 10}", "share from 0 to 1"),
        ("calls: {budget_s: 0}", "budget_s must be at least"),
        ("sandbox: {limits: {memory: lots}}", "not a size"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


def test_tool_files_and_a_named_database_are_protected(tmp_path):
    settings = load(tmp_path, f"tools: [t]\ndatabase_url: sqlite:///{tmp_path}/r.db")
    assert {tmp_path / "t", tmp_path / "r.db", tmp_path / "r.db-wal"} <= set(settings.protected)


def test_default_settings_import_nothing_heavy():
    code = "import sys, reachbox.settings as s; s.Settings.load(); print({'pydantic', 'yaml'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_docs_name_every_setting_and_their_example_loads(tmp_path):
    def names(block):
        for field in fields(block):
            value = getattr(block, field.name)
            yield from names(value) if is_dataclass(value) else [field.name]

    page = PAGE.read_text()
    assert [name for name in {*names(Settings()), *VARIABLES} - {"source"} if f"`{name}`" not in page] == []
    assert load(tmp_path, re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]).calls.budget_s == 120
