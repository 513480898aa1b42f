"""Containers cloned from warm templates, with no daemon. Linux only."""
