import shutil

import pytest

from tests.calls.fixtures import *  # noqa: F403
from tests.calls.fixtures import SHOP


@pytest.fixture
def cases(project, shop):
    """The shop's tools and its shipped cases, aimed at the running shop."""
    project.add_shop(shop)
    project.settings(evals=["evals"])
    folder = shutil.copytree(SHOP / "evals", project.folder / "evals")
    for path in (*folder.iterdir(), project.folder / "tasks.yaml"):
        source = path if path.exists() else SHOP / path.name
        path.write_text(source.read_text("utf-8").replace("http://127.0.0.1:8700", shop.url), "utf-8")
    return folder
