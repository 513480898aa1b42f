"""Settings, limits and secrets, and the YAML that people write them in."""
