from reachbox.store.tables import context_values

__all__ = ["context_values"]
