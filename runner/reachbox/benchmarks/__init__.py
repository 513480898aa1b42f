"""Reachbox's own benchmarks. ``suites`` holds what ``reachbox bench --suite`` runs."""
