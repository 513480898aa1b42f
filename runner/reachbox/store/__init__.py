"""Tables, migrations and transactions, the same on SQLite and PostgreSQL."""

from reachbox.store.buffer import Batch
from reachbox.store.database import Repository, Store, StoreError, reading, writing
from reachbox.store.sql import NOW, insert_new

__all__ = ["NOW", "Batch", "Repository", "Store", "StoreError", "insert_new", "reading", "writing"]
