import pytest

from reachbox import egress
from tests.egress.rig import Rig, Stage
from tests.egress.upstream import Upstream
from tests.support.services import write_certificates

NAMES = ["ok.test", "other.test", "api.test", "ana.test", "a.b.wild.test", "xn--bcher-kva.test", "127.0.0.2"]


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    """A private CA's file, and a server's certificate and key."""
    return write_certificates(tmp_path_factory.mktemp("certificates"), NAMES)


@pytest.fixture(scope="package")
def _stage(tmp_path_factory, certificates):
    egress.prepare()
    with Upstream(certificates[1]) as secure, Upstream() as plain:
        yield Stage(tmp_path_factory.mktemp("stage"), secure, plain, certificates[0])


@pytest.fixture
def stage(_stage, monkeypatch):
    monkeypatch.setattr("reachbox.egress.proxy.process.command", _stage.command)
    _stage.fault = ()
    _stage.reset()
    return _stage


@pytest.fixture(scope="package")
def _rig(_stage):
    with Rig(_stage.allowlist) as rig:
        yield rig


@pytest.fixture
def rig(_rig, stage):
    """Most tests share one proxy."""
    yield _rig
    _rig.close_ways()
