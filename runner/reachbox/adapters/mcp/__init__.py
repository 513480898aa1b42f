"""The tools of another MCP server."""
