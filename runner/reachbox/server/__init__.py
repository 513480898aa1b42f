"""REST, WebSocket, MCP and the console, which ``app.py`` puts together; and MCP on standard input and output."""
