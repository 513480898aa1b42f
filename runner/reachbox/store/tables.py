"""Every table. A change here needs a migration in ``migrations/versions``. Times are Unix seconds."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

from reachbox.store.sql import Json

metadata = MetaData(naming_convention={"ix": "ix_%(table_name)s_%(column_0_N_name)s", "uq": "uq_%(column_0_label)s"})
Serial = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers rows only in an INTEGER column

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    Column("subject", Text, nullable=False),
    Column("scopes", Json, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("revoked_at", Double),
)

catalogues = Table(
    "catalogues",
    metadata,
    Column("settings", Text, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("files", Json, nullable=False),
    Column("note", Text, nullable=False),
    Column("created_at", Double, nullable=False),
)

ledger = Table(
    "ledger",
    metadata,
    Column("key", Text, primary_key=True),
    Column("sent_key", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("attempt", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("caller", Json, nullable=False),
    Column("tool", Text, nullable=False),
    Column("args", Json, nullable=False),
    Column("trace_id", Text, nullable=False),
    Column("reply", Json),
    Column("settled_by", Text),
    Column("window_s", Double),
    Column("created_at", Double, nullable=False, index=True),
    Column("lease_until", Double, nullable=False),
    Column("expires_at", Double),
    Column("upstream", Text, nullable=False, server_default=""),  # a digest; empty if the entry holds for any
    Column("folder", Text),  # the project's, if the upstream may be inside it
    Column("intent", Text),  # equal for identical calls
    Column("resource", Text),  # a digest of the values that name what it changes
    Column("resource_kind", Text),
    Column("evidence", Text, index=True),  # equal for writes that their verify read cannot tell apart
    Column("ended_at", Double),  # once it has succeeded or failed
    Index(None, "state", "lease_until"),
    Index(None, "intent", "created_at"),
    Index(None, "resource", "ended_at"),
    Index(None, "subject", "upstream", "ended_at"),
)

aliases = Table(
    "aliases",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("upstream", Text, primary_key=True),
    Column("key", Text, index=True),  # in the ledger, or an approval's id
    Column("call_digest", Text, nullable=False),
    Column("expires_at", Double, index=True),
)

quotas = Table(
    "quotas",
    metadata,
    Column("name", Text, primary_key=True),
    Column("used", Integer, nullable=False),
    Column("resets_at", Double, nullable=False),
)

inbox = Table(
    "inbox",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("slot", Text, unique=True),  # set while the item is live; an approval gets a new one when approved
    Column("subject", Text, nullable=False),
    Column("caller", Json, nullable=False),
    Column("tool", Text, nullable=False),
    Column("args", Json, nullable=False),
    Column("reason", Json),
    Column("impact", Json),
    Column("request", Json),
    Column("key", Text),
    Column("trace_id", Text, nullable=False),
    Column("decided_by", Text),
    Column("answer", Json),
    Column("reply", Json),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("lease_until", Double),
    Column("call_digest", Text, index=True),  # of a live approval: all that it is given for
    Column("resource", Text),  # of a live approval: what its call changes
    Index(None, "state", "created_at"),
    Index(None, "resource", "created_at"),
)

streaks = Table(
    "streaks",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("tool", Text, primary_key=True),
    Column("failures", Integer, nullable=False),
    Column("item_id", Text),
)

results = Table(
    "results",
    metadata,
    Column("id", Text, primary_key=True),
    Column("subject", Text, nullable=False),
    Column("value", Json, nullable=False),
    Column("sizes", Json, nullable=False),
    Column("expires_at", Double, index=True),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("trace_id", Text, nullable=False, index=True),
    Column("span_id", Text, nullable=False),
    Column("parent_span_id", Text),
    Column("conversation_id", Text, index=True),
    Column("subject", Text, nullable=False),
    Column("actor", Text),
    Column("tool", Text, nullable=False),
    Column("tool_version", Text),
    Column("effect", Text),
    Column("status", Text, nullable=False),
    Column("code", Text),
    Column("key", Text),
    Column("replayed", Boolean, nullable=False),
    Column("degraded", Boolean, nullable=False),
    Column("retries", Integer, nullable=False),
    Column("bytes", Integer, nullable=False),
    Column("duration_ms", Double, nullable=False),
    Column("hops", Json, nullable=False),
    Index(None, "subject", "id"),
    Index(None, "tool", "id"),
    Index(None, "status", "id"),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("tool", Text),
    Column("message", Json, nullable=False),
    Column("trace_id", Text),
)
