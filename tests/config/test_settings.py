import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from reachbox import ConfigError
from reachbox.config.settings import JobSettings, SandboxSettings, Settings, config_dir


def load(folder, text):
    (folder / "reachbox.yaml").write_text(text)
    return Settings.load(folder / "reachbox.yaml")


def test_nothing_is_discovered_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("REACHBOX_BASE_IMAGE", raising=False)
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
        ("sandbox:\n  queue: 1\n  pool: -1", r":3: sandbox.pool: pool must be at least 0, not -1"),
        ("sandbox:\n  limits:\n    cpus: 1\n    pids: 2", r":4: sandbox.limits.pids: pids must be from 8 to"),
        ("retention: {days: nan}", "days must be at least"),
        ("jobs: {lease_s: 500ms}", "lease_s must be at least 1, not 0.5"),
        ("sandbox: {limits: {memory: lots}}", "not a size"),
        ("sandbox:\n  max_limits:\n    ram: 1g", r":3: sandbox.max_limits.ram: unknown key"),
        ("sandbox:\n  pool: true", r":2: sandbox.pool: expected a whole number, not True"),
        ("sandbox: {pool: 1.5}", "expected a whole number, not 1.5"),
        ("sandbox: {backend: podman}", "expected auto or native or nested or docker, not 'podman'"),
        ("sandbox: {workspace_quota: 0}", "workspace_quota must be at least 1"),
        ("sandbox: fast", ":1: sandbox: expected keys with values"),
        ("tools: tools/", r"expected a list in \[brackets\], each item a path, not 'tools/'"),
        ("allowlist: 5", "expected a path, not 5"),
        ("- tools", ":1: expected keys with values"),
        ("search: {pinned: [a, b, c, d, e, f, g, h]}", "at most 7"),
        ("alert_webhook: example.com/hook", "must be a URL"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


def test_settings_made_in_python_are_checked_too():
    assert SandboxSettings(workspace_quota="1k").workspace_quota == 1024
    with pytest.raises(ConfigError, match="concurrency must be at least 1, not 0"):
        replace(JobSettings(), concurrency=0)


def test_tool_files_and_a_named_database_are_protected(tmp_path):
    settings = load(tmp_path, f"tools: [t]\ndatabase_url: sqlite:///{tmp_path}/r.db")
    assert {tmp_path / "t", tmp_path / "r.db", tmp_path / "r.db-wal"} <= set(settings.protected)


def test_default_settings_import_nothing_heavy():
    code = "import sys, reachbox.config.settings as s; s.Settings.load(); print({'pydantic', 'yaml'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_file_and_variables_load_without_pydantic(tmp_path, monkeypatch):
    text = "allowlist: null\ncalls:\nsandbox: {workspace_quota: 1g, packages: [six], max_limits: {cpus: 2}}"
    monkeypatch.setenv("REACHBOX_REQUIREMENTS", "mine.txt")
    settings = load(tmp_path, text)
    assert (settings.allowlist, settings.calls) == (None, Settings().calls)
    sandbox = settings.sandbox
    assert (sandbox.workspace_quota, sandbox.packages, sandbox.max_limits.cpus) == (2**30, ("six",), 2)
    assert sandbox.requirements == Path.cwd() / "mine.txt"
    code = "import sys, reachbox.config.settings as s; s.Settings.load(sys.argv[1]); print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, settings.source], text=True) == "False\n"


def test_a_path_under_an_unknown_user_is_a_missing_file():
    with pytest.raises(ConfigError, match="~nouser"):
        Settings.load("~nouser/reachbox.yaml")
