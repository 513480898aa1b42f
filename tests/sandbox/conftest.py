import zipfile

import pytest

from tests.conftest import require


@pytest.fixture
def native():
    return require("native")


@pytest.fixture
def on_create(engine, monkeypatch):
    """`on_create(look)` shows `look` each request for a container, which it may change, on its way to the engine."""
    create = type(engine).create_container_from_config

    def install(look):
        def intercepted(api, config):
            look(config)
            return create(api, config)

        monkeypatch.setattr(type(engine), "create_container_from_config", intercepted)

    return install


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """A small real wheel, with a command."""
    path = tmp_path_factory.mktemp("wheels") / "greeting-1.0-py3-none-any.whl"
    files = {
        "greeting.py": "import sys\nTEXT = 'hello'\ndef main(): print(TEXT)\n",
        "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greeting-1.0.dist-info/entry_points.txt": "[console_scripts]\ngreet = greeting:main\n",
        "greeting-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return path
