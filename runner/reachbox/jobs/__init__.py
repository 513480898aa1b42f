"""Calls that run later, or on another machine. docs/jobs.md describes them."""

from reachbox.jobs.engine import Jobs

__all__ = ["Jobs"]
