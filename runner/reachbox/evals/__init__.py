"""Eval cases, their history, and the replay of recorded calls. None of it touches the real ledger."""
