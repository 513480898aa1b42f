# The service image's first settings. See docs/reference/settings.md.
tools: [tools/]
