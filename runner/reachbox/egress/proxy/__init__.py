"""The proxy's process, environment and CA, from the runner's side."""
