from dataclasses import replace

import pytest

from reachbox import Runner
from reachbox.config.settings import SandboxSettings, Settings
from tests.conftest import require

LARGE = "import os\nlarge = bytearray(os.urandom(2**21))"  # a state that is mapped, where a backend can


def settings_in(folder, **sandbox):
    storage = {"database_url": f"sqlite:///{folder}/db", "storage_url": str(folder / "blobs")}
    return Settings(SandboxSettings(**{"backend": require("native")} | sandbox), **storage)


def changed(settings, **sandbox):
    return replace(settings, sandbox=replace(settings.sandbox, **sandbox))


def state_file(runner, snapshot):
    return runner.settings.blob_folder / f"{snapshot.id}.state"


def snapshot_of(runner, code, **options):
    with runner.session(**options) as session:
        result = session.run(code)
        assert result.status == "ok", result.stderr
        return session.snapshot()


@pytest.fixture(scope="package")
def box(tmp_path_factory):
    """A native runner with a small quota, for what is the same on every backend."""
    with Runner(config=settings_in(tmp_path_factory.mktemp("snapshots"), snapshot_quota="24m")) as runner:
        yield runner


@pytest.fixture(autouse=True)
def _no_snapshots_left(request):
    yield
    if "box" in request.fixturenames:
        for snapshot in request.getfixturevalue("box").snapshots():
            snapshot.delete()
