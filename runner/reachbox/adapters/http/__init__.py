"""Calls to an HTTP API."""

from reachbox.adapters.http.adapter import HttpAdapter

__all__ = ["HttpAdapter"]
