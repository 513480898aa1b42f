tools: [tools/]
