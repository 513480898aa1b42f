import re
import shlex

from click.testing import CliRunner

from reachbox.cli import reachbox
from reachbox.config.settings import config_dir
from reachbox.egress.allowlist.load import Allowlist
from tests.docs.pages import block, text

PAGE = "docs/egress.md"


def allow(*words):
    return CliRunner().invoke(reachbox, ["allow", *words], catch_exceptions=False)


def test_the_example_file_loads(monkeypatch):
    monkeypatch.setenv("ACME_TOKEN", "a-token")
    assert Allowlist.parse(block(PAGE, "yaml").encode(), config_dir() / "allowlist.yaml").entries


def test_the_commands_work(monkeypatch):
    monkeypatch.setenv("ACME_TOKEN", "a-token")
    commands = re.findall(r"^reachbox allow (.*)", text(PAGE).replace("\\\n", ""), re.MULTILINE)
    assert [allow(*shlex.split(command, comments=True)).exit_code for command in commands] == [0] * 8
