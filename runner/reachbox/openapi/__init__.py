"""Turns an OpenAPI spec into tool files."""
