"""What Reachbox installs or copies for its user: environments, extras and the example project."""
