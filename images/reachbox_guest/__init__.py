"""What runs inside a container. It needs only the standard library, and imports nothing of ``reachbox``."""
