"""Finds the limits that a script needs."""
