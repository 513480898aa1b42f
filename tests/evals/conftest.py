import pytest
from click.testing import CliRunner

from reachbox.cli import init
from tests.support.calls import *  # noqa: F403


@pytest.fixture
def cases(project, shop):
    """The folder of cases in what `reachbox init` writes, all aimed at the running shop."""
    project.config.unlink()
    assert CliRunner().invoke(init.command, [str(project.folder)]).exit_code == 0
    for path in project.folder.rglob("*.yaml"):
        path.write_text(path.read_text("utf-8").replace("http://127.0.0.1:8700", shop.url), "utf-8")
    return project.folder / "evals"
