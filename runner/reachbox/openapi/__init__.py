"""Turns an OpenAPI spec into tool files."""

from reachbox.openapi.importing import ImportReport, Options, import_spec

__all__ = ["ImportReport", "Options", "import_spec"]
