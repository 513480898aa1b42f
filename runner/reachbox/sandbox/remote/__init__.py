"""A runner whose containers are on a server. Nothing here imports the engine, so it needs no backend."""
