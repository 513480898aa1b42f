"""What libraries and habits count on holds however the runner was started."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from reachbox import Limits, Runner
from reachbox.config.settings import Settings
from reachbox.sandbox.backends.docker import image
from tests.sandbox.test_container import value


def test_a_run_reads_its_limits_whatever_the_runners_umask(native):
    before = os.umask(0o077)
    try:
        with Runner(native, pool=0) as runner:
            assert 0 < value(runner, "from reachbox_guest import meters\nmeters.free_memory()") < Limits().memory
    finally:
        os.umask(before)


@pytest.mark.slow
def test_no_library_starts_a_thread_that_keeps_a_template_from_being_used(native):
    with Runner(native, limits=Limits(cpus=2)) as runner:
        runner.warm("science")
        code = "from reachbox_guest import import_graph\nloaded = {*import_graph.modules}\nimport seaborn\n'seaborn' in loaded"
        assert value(runner, code)


@pytest.mark.slow
def test_an_image_has_no_link_where_a_mount_will_be(engine):
    settings = Settings.load()
    name = image.ensure(engine, replace(settings.sandbox, mounts=(Path("/mnt/data/sales"),)))
    try:
        with Runner(config=replace(settings, sandbox=replace(settings.sandbox, image=name)), pool=0) as runner:
            assert value(runner, "import os\n[*map(os.path.islink, ['/mnt/data', '/workspace'])]") == [False, True]
    finally:
        engine.remove_image(name, force=True)
