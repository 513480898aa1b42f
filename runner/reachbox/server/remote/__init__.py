"""The server's end of ``Runner(server=...)``. It turns frames into calls of the pipeline, and replies into frames."""
