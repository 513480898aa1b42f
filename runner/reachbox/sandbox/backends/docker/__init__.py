"""Containers from a Docker engine."""
