from reachbox.store.tables import run_records, sign_ins

__all__ = ["run_records", "sign_ins"]
