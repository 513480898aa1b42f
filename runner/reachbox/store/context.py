"""The table of values that last for one conversation."""

from sqlalchemy import Column, Double, Table, Text

from reachbox.store.sql import Json
from reachbox.store.tables import metadata

context_values = Table(
    "context_values",
    metadata,
    Column("conversation", Text, primary_key=True),  # a digest of the caller and its conversation_id
    Column("name", Text, primary_key=True),
    Column("value", Json, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)
