"""Calls to an HTTP API."""
