"""The tables of tools' statistics and of eval runs, and the indexes that searches of the audit need."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, Table, Text

from reachbox.store.sql import Json
from reachbox.store.tables import Serial, audit, metadata

# With the audit's own, one index for every mix of these three, so that a rare mix costs no scan.
Index(None, audit.c.subject, audit.c.tool, audit.c.id)
Index(None, audit.c.subject, audit.c.status, audit.c.id)
Index(None, audit.c.tool, audit.c.status, audit.c.id)
Index(None, audit.c.subject, audit.c.tool, audit.c.status, audit.c.id)

tool_periods = Table(
    "tool_periods",
    metadata,
    Column("seconds", Integer, primary_key=True, autoincrement=False),
    Column("at", Double, primary_key=True, index=True),
    Column("tool", Text, primary_key=True),
    Column("calls", BigInteger, nullable=False),
    Column("errors", BigInteger, nullable=False),
    Column("buckets", Json, nullable=False),
)

eval_runs = Table(
    "eval_runs",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("settings", Text, nullable=False),
    Column("catalogue", Integer),
    Column("model", Text),
    Column("cases", Json, nullable=False),
    Index(None, "settings", "id"),
)
