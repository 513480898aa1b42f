"""A run's way from the queue to a container, and back to its result."""
