# The service image's first settings. See docs/settings.md.
tools: [tools/]
