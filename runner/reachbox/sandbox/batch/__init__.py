"""Many scripts, each in a container of its own."""
