from reachbox.store.tables import eval_runs

__all__ = ["eval_runs"]
