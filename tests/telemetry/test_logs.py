import subprocess
import sys

CHATTY = """
import logging
from reachbox.telemetry import logs
logs.configure()
(library := logging.getLogger("chatty")).setLevel("DEBUG")
library.debug("a body")
library.warning("a warning")
"""


def test_a_library_that_sets_its_own_level_is_still_held_to_warnings():
    stderr = subprocess.run([sys.executable, "-c", CHATTY], capture_output=True, text=True).stderr
    assert "a warning" in stderr and "a body" not in stderr
