"""One run in one container."""
