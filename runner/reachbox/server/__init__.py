"""The network doors, REST, WebSocket and MCP, and MCP on standard input and output. ``app.py`` puts them together."""
