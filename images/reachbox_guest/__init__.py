"""What runs inside a container. It needs only the standard library, and imports nothing of ``reachbox``."""

# What pip adds to a container. Every interpreter looks there, and need not import `layout` for that.
ADDED = "/home/sandbox/.local/added"
