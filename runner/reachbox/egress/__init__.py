"""A run's only way out: the allowlist, and the proxy that enforces it."""

from reachbox.egress.gateway import Egress, RunAccess
from reachbox.egress.records import EgressRecord, change_notes

__all__ = ["Egress", "EgressRecord", "RunAccess", "change_notes", "prepare"]


def prepare() -> None:
    """Build the proxy's environment now, so that no run has to wait for it."""
    from reachbox.egress.proxy.environment import proxy_python  # start-up time

    proxy_python()
