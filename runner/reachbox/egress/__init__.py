"""A run's only way out: the allowlist, and the proxy that enforces it."""

from reachbox.egress.door import Door
from reachbox.egress.doors import Egress
from reachbox.egress.records import EgressRecord, change_notes

__all__ = ["Door", "Egress", "EgressRecord", "change_notes", "prepare"]


def prepare() -> None:
    """Build the proxy's environment now, so that no run has to wait for it."""
    from reachbox.egress.environment import proxy_python

    proxy_python()
