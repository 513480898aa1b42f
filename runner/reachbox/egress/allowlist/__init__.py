"""The allowlist file: its format, reading it, following it and editing it."""
