"""The call layer: the catalogue of tools, and the one pipeline that every call passes."""
