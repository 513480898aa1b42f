"""A run's only way out: the allowlist, and the proxy that enforces it."""

from typing import TYPE_CHECKING

from reachbox.egress.records import EgressRecord, change_notes

if TYPE_CHECKING:
    from reachbox.egress.gateway import Egress, RunAccess
else:

    def __getattr__(name):
        """A server's client reads records, and should not wait for the gateway to load."""
        if name not in ("Egress", "RunAccess"):
            raise AttributeError(f"module 'reachbox.egress' has no attribute {name!r}")
        from reachbox.egress import gateway

        return getattr(gateway, name)


__all__ = ["Egress", "EgressRecord", "RunAccess", "change_notes", "prepare"]


def prepare() -> None:
    """Build the proxy's environment now, so that no run has to wait for it."""
    from reachbox.egress.proxy.environment import proxy_python  # start-up time

    proxy_python()
