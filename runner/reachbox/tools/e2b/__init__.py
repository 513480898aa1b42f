"""E2B's sandboxes, each on an interactive session. ``server/e2b`` speaks their protocol."""
