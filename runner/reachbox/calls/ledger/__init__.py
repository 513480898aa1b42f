"""A write acts once."""
