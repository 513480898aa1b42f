"""The built-in toolsets: the sandbox tools, and ``fetch_url``."""
