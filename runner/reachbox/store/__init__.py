"""Tables, migrations and transactions, the same on SQLite and PostgreSQL."""

from reachbox.store.buffer import RowBuffer, WriteBuffer
from reachbox.store.database import Repository, Store, StoreError, reading, writing
from reachbox.store.sql import NOW, insert_new

__all__ = ["NOW", "Repository", "RowBuffer", "Store", "StoreError", "WriteBuffer", "insert_new", "reading", "writing"]
