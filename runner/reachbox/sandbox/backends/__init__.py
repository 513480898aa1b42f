"""The two ways to make a container."""
