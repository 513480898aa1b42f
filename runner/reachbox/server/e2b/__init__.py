"""E2B's protocol: its API for sandboxes, and what it serves inside each, all on one port."""
