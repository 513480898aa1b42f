"""Takes a snapshot out of a session's container, and puts one into a new container."""
