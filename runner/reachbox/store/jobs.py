"""The tables that ``store.tables`` defines."""

from reachbox.store.tables import buckets, jobs

__all__ = ["buckets", "jobs"]
