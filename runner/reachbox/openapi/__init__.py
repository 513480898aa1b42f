"""Turns an OpenAPI spec into tool files."""

from reachbox.openapi.importing import Options, Report, import_spec

__all__ = ["Options", "Report", "import_spec"]
