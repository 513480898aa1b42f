"""The tables of lasting workspaces."""

from sqlalchemy import BigInteger, Column, Double, Table, Text

from reachbox.store.tables import metadata

workspaces = Table(
    "workspaces",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("commits", BigInteger, nullable=False),
)

workspace_files = Table(
    "workspace_files",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("path", Text, primary_key=True),
    Column("blob", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
)

loose_blobs = Table(
    "loose_blobs",
    metadata,
    Column("blob", Text, primary_key=True),
    Column("due_at", Double, nullable=False, index=True),
)
