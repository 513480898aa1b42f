"""Every table. A change here needs a migration in ``migrations/versions``. Times are Unix seconds."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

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
    Column("workspace", Text),  # the name of the one that it is private to, if any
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

streaks = Table(  # of one caller's failures in a row at one tool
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
    Column("workspace", Text),  # the name of the one that it is private to, if any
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
    # One index for every mix of these three, so that a rare mix costs no scan.
    Index(None, "subject", "id"),
    Index(None, "tool", "id"),
    Index(None, "status", "id"),
    Index(None, "subject", "tool", "id"),
    Index(None, "subject", "status", "id"),
    Index(None, "tool", "status", "id"),
    Index(None, "subject", "tool", "status", "id"),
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

sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", Text, primary_key=True),  # of the browser's token
    Column("key_id", Text, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

run_records = Table(
    "run_records",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("trace_id", Text, nullable=False),
    Column("span_id", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("title", Json, nullable=False),
    Column("wall_ms", Double, nullable=False),
    Column("denials", Integer, nullable=False),
    # The large columns come last, so that SQLite lists runs without reading them.
    Column("detail", Json, nullable=False),
    Column("figures", LargeBinary, nullable=False),  # end to end; `detail` has their sizes
    Index(None, "subject", "id"),
    Index(None, "trace_id", "subject"),
    sqlite_autoincrement=True,  # so that a link to a pruned run never leads to another
)

context_values = Table(
    "context_values",
    metadata,
    Column("conversation", Text, primary_key=True),  # a digest of the caller and its conversation_id
    Column("name", Text, primary_key=True),
    Column("value", Json, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
)

workspace_totals = Table(  # over all of a subject's workspaces
    "workspace_totals",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("commits", BigInteger, nullable=False),
    Column("workspaces", Integer, nullable=False),  # named ones
    Column("entries", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
)

workspaces = Table(
    "workspaces",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("name", Text, primary_key=True),  # empty for the default one
    Column("number", BigInteger, nullable=False),  # the subject's commits when it was made
    Column("version", BigInteger, nullable=False),  # and when it last changed
    Column("files", Integer, nullable=False),
    Column("entries", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("changed_at", Double, nullable=False),
)

workspace_entries = Table(  # files and folders
    "workspace_entries",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("workspace", BigInteger, primary_key=True, autoincrement=False),  # its number
    Column("path", Text, primary_key=True),
    Column("blob", Text),  # a folder has none
    Column("size", BigInteger, nullable=False),
    Column("mode", Integer, nullable=False),
    Column("mtime_ns", BigInteger, nullable=False),
)

workspace_commits = Table(  # recent ones to large workspaces, by which another process reads only what has changed
    "workspace_commits",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True, autoincrement=False),  # that it made
    Column("workspace", BigInteger, nullable=False),  # its number
    Column("previous", BigInteger, nullable=False),  # the version that it changed
    Column("paths", Json, nullable=False),
)

workspace_packages = Table(  # what pip has added in a workspace, with which its later runs begin
    "workspace_packages",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("workspace", Text, primary_key=True),  # its name
    Column("package", Text, primary_key=True),
    Column("requirement", Text, nullable=False),
)

loose_blobs = Table(
    "loose_blobs",
    metadata,
    Column("blob", Text, primary_key=True),
    Column("due_at", Double, nullable=False, index=True),
)

blob_leases = Table(  # uploads and downloads that are under way
    "blob_leases",
    metadata,
    Column("id", Text, primary_key=True),
    Column("blob", Text, nullable=False, index=True),
    Column("subject", Text, nullable=False, index=True),
    Column("workspace", Text, nullable=False),  # its name
    Column("path", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("uploading", Boolean, nullable=False),
    Column("ends_at", Double, nullable=False),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Text, primary_key=True),  # which also names its blobs
    Column("subject", Text, nullable=False),
    Column("complete", Boolean, nullable=False),  # until then it is a draft, which has only the next three columns
    Column("size", BigInteger, nullable=False),  # that it takes of the quota
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double, nullable=False, index=True),
    Column("workspace", Json),  # with `session`, the name under which a later one replaces it
    Column("session", Json),
    Column("state_size", BigInteger),
    Column("files", Integer),
    Column("files_size", BigInteger),
    Column("index_size", Integer),
    Column("skipped", Json),
    Column("details", Json),
    Column("state_checksums", LargeBinary),
    Column("files_checksums", LargeBinary),
    Index(None, "subject", "created_at"),
    Index(None, "subject", "workspace", "session"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("queue", Text, nullable=False),  # who may take it: a settings file's servers, any worker, or one worker
    Column("state", Text, nullable=False),  # queued, running or done
    Column("subject", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("trace_id", Text, nullable=False),
    Column("request", Json),  # until it is done
    Column("repeatable", Boolean, nullable=False),  # whether it has no effect unless it sets `key`
    Column("waiter", Text),  # the node on which a caller waits for it
    Column("attempt", Integer, nullable=False),
    Column("cancelled", Boolean, nullable=False),
    Column("key", Text),  # its claim in the ledger, set in that claim's transaction, or the approval that it waits for
    Column("key_attempt", Text),
    Column("reply", Json),
    Column("callback", Text),
    Column("callback_tries", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    # Queued: when to take it, or to send it again; running: its lease's end; done: its callback's next try.
    Column("due_at", Double),
    Column("finished_at", Double, index=True),
    Column("workspace", Text),  # the name of the one that it is private to, if any
    Column("line", Text, server_default=""),  # in which it takes its turn; none while only its task has its arguments
    Index(None, "state", "due_at"),
    Index(None, "state", "queue", "line", "created_at"),
)

sessions = Table(  # those of run_python, awake or asleep
    "sessions",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("workspace", Text, primary_key=True),
    Column("name", Json, primary_key=True),
    Column("holder", Text, index=True),  # the process in which it is awake
    Column("held_until", Double, nullable=False),  # the end of that one's lease, or when it let go
    Column("request", Text),  # what another process has asked of the holder
    Column("snapshot", Text),  # the id of its latest
    Column("problem", Json),  # why that one lacks its latest variables
)

session_homes = Table(
    "session_homes",
    metadata,
    Column("subject", Text, primary_key=True),
    Column("session", Text, primary_key=True),  # a digest of its name
    Column("worker", Text, nullable=False),
    Column("used_at", Double, nullable=False),
)

buckets = Table(
    "buckets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("full_at", Double, nullable=False),
)

shared = Table(
    "shared",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("digest", Text, nullable=False),
    Column("files", Json, nullable=False),
)
