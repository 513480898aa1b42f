# Paths are relative to this file. Edits to tool files load within a second.
tools: [tools/]
evals: [evals/]
allowlist: allowlist.yaml
