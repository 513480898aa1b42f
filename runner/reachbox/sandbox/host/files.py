from reachbox.sandbox.host.outputs import OutFolder, set_apart

__all__ = ["OutFolder", "set_apart"]
