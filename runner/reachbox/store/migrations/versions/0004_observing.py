"""Tools' statistics, eval runs, and indexes for searching the audit."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for columns in ("subject_tool_id", "subject_status_id", "tool_status_id", "subject_tool_status_id"):
        op.create_index(f"ix_audit_{columns}", "audit", columns.split("_"))
    op.create_table(
        "tool_periods",
        sa.Column("seconds", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("at", sa.Double(), primary_key=True),
        sa.Column("tool", sa.Text(), primary_key=True),
        sa.Column("calls", sa.BigInteger(), nullable=False),
        sa.Column("errors", sa.BigInteger(), nullable=False),
        sa.Column("buckets", sa.Text(), nullable=False),
    )
    op.create_index("ix_tool_periods_at", "tool_periods", ["at"])
    op.create_table(
        "eval_runs",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("settings", sa.Text(), nullable=False),
        sa.Column("catalogue", sa.Integer()),
        sa.Column("model", sa.Text()),
        sa.Column("cases", sa.Text(), nullable=False),
    )
    op.create_index("ix_eval_runs_settings_id", "eval_runs", ["settings", "id"])
