"""Reads a workspace's version on the event loop itself.

A trip to a store thread would add 0.3 ms to every ``run_python``, which is a tenth of a short one.
Only SQLite can be asked so: it answers from memory, and with no timeout it never waits for a lock.
"""

import sqlite3

from reachbox.store.database import Store

_QUERY = "SELECT version FROM workspaces WHERE subject = ? AND name = ?"


class WorkspaceVersions:
    def __init__(self, store: Store) -> None:
        self._file = store.url.database if store.url.get_backend_name() == "sqlite" else None
        self._db: sqlite3.Connection | None = None

    def version(self, subject: str, name: str) -> int | None:
        """0 if there is no such workspace, and None if it cannot be known at once."""
        if not self._file:
            return None
        try:
            self._db = self._db or sqlite3.connect(self._file, timeout=0, isolation_level=None)
            rows = self._db.execute(_QUERY, (subject, name)).fetchall()
        except sqlite3.Error:
            return None
        return int(rows[0][0]) if rows else 0

    def close(self) -> None:
        self._file = None
        if self._db:
            self._db.close()
