"""On an engine the packages come from a derived image, and over the attach stream."""

import pytest

from reachbox import Runner
from reachbox.sandbox.backends.docker import client, image
from reachbox.sandbox.backends.packages import Additions
from tests.sandbox.pip.conftest import greeter, settings
from tests.sandbox.pip.test_adding import check_hello
from tests.support.package_index import only_index


@pytest.mark.slow
def test_a_session_gains_a_whole_package():
    with Runner(config=(chosen := settings("docker", pool=0))) as runner, Runner(config=settings("nested")) as nested:
        runner.run("pass")  # the image comes from the user's own index
        with only_index(greeter()), client.connect() as api:
            check_hello(runner)
            check_hello(nested)
            api.remove_image(image.add_layer(api, image.ensure(api, chosen.sandbox), Additions(("say_hello>=1",))))
