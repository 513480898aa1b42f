"""An engine takes as long to save an image as the image is large, which may be longer than it has for other calls."""

import os
import uuid

import pytest

from reachbox.sandbox.backends.docker import client, installer
from tests.conftest import require

pytestmark = pytest.mark.slow


def test_installing_is_not_held_to_the_usual_timeout(monkeypatch):
    require("docker")
    monkeypatch.setattr(installer, "_SCRIPT", "true")
    name = f"reachbox-test:{uuid.uuid4().hex}"
    with client.connect() as api, client.connect() as hasty:
        hasty.timeout = 0.001
        list(installer.install(hasty, os.environ["REACHBOX_BASE_IMAGE"], name, [], {}))
        assert api.remove_image(name)[0] == {"Untagged": name}
        assert hasty.timeout == 0.001
