"""The entry of each of the guest's own interpreters."""

import sys


def main(module: str) -> None:
    """Call ``main`` of that guest module."""
    __import__(name := f"reachbox_guest.{module}")
    sys.modules[name].main()
