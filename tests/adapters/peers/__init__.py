"""Servers that the adapters are tested against."""
