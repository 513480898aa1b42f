import shutil

import pytest

from tests.docs.reader import Reader
from tests.support.calls import SHOP


@pytest.fixture
def reader(tmp_path):
    """In an empty folder."""
    with Reader(tmp_path) as reader:
        yield reader


@pytest.fixture
def shop_reader(reader, shop):
    """Where the tutorial's third step leaves a reader."""
    shutil.copytree(SHOP, reader.folder, dirs_exist_ok=True)
    reader.env["REACHBOX_CONFIG"] = str(reader.folder / "reachbox.yaml")
    reader.moved("127.0.0.1:8700", shop.url.removeprefix("http://"))
    return reader
