"""What a write intends, changes and is sent to, so that a repeat can be told from a new write."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("ledger", sa.Column("upstream", sa.Text(), nullable=False, server_default=""))
    for name in ("folder", "intent", "resource", "resource_kind", "evidence"):
        op.add_column("ledger", sa.Column(name, sa.Text()))
    op.add_column("ledger", sa.Column("ended_at", sa.Double()))
    op.execute("UPDATE ledger SET intent = key")
    op.execute("UPDATE ledger SET ended_at = created_at WHERE state = 'succeeded'")
    op.create_index("ix_ledger_intent_created_at", "ledger", ["intent", "created_at"])
    op.create_index("ix_ledger_resource_ended_at", "ledger", ["resource", "ended_at"])
    op.create_index("ix_ledger_subject_upstream_ended_at", "ledger", ["subject", "upstream", "ended_at"])
    op.create_index("ix_ledger_evidence", "ledger", ["evidence"])

    op.add_column("inbox", sa.Column("call_digest", sa.Text()))
    op.add_column("inbox", sa.Column("resource", sa.Text()))
    op.execute("UPDATE inbox SET call_digest = slot WHERE kind = 'approval'")
    # An approval has a key only once its call has been claimed.
    op.execute(
        "UPDATE inbox SET key = NULL WHERE kind = 'approval' AND (state = 'open' OR state = 'approved' AND NOT EXISTS"
        " (SELECT 1 FROM ledger WHERE ledger.key = inbox.key AND ledger.created_at >= inbox.created_at))"
    )
    op.create_index("ix_inbox_call_digest", "inbox", ["call_digest"])
    op.create_index("ix_inbox_resource_created_at", "inbox", ["resource", "created_at"])

    op.drop_index("ix_aliases_expires_at", "aliases")
    op.rename_table("aliases", "old_aliases")
    op.create_table(
        "aliases",
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("alias", sa.Text(), primary_key=True),
        sa.Column("upstream", sa.Text(), primary_key=True),
        sa.Column("key", sa.Text()),
        sa.Column("call_digest", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double()),
    )
    op.execute("INSERT INTO aliases SELECT subject, alias, '', key, call_digest, expires_at FROM old_aliases")
    op.drop_table("old_aliases")
    op.create_index("ix_aliases_expires_at", "aliases", ["expires_at"])
    op.create_index("ix_aliases_key", "aliases", ["key"])
