"""The nested backend: the native keeper and templates, inside one long-lived container of an engine."""
