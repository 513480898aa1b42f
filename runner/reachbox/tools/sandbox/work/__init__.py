"""How a workspace gets into a container's /work."""
