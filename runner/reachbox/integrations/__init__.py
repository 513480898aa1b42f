"""Reachbox in agent frameworks. Each public module is named for its framework, and imports that one alone."""
