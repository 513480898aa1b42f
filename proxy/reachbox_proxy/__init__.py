"""What runs in the proxy process. It imports nothing of ``reachbox``."""
