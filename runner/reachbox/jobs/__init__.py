"""Calls that run later, or on another machine. docs/guides/operating/jobs.md describes them."""

from reachbox.jobs.service import Jobs

__all__ = ["Jobs"]
