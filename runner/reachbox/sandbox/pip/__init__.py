"""The host's side of the container's ``pip``."""
