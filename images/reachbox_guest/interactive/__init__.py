"""The container's side of an interactive session. Nothing here is loaded for any other run."""
