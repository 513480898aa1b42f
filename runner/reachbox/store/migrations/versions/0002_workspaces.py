"""Lasting workspaces."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "workspaces",
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("commits", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "workspace_files",
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("path", sa.Text(), primary_key=True),
        sa.Column("blob", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "loose_blobs",
        sa.Column("blob", sa.Text(), primary_key=True),
        sa.Column("due_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_loose_blobs_due_at", "loose_blobs", ["due_at"])
