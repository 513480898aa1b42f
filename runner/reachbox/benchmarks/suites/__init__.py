"""One module for each suite. Each offers ``measure``."""
