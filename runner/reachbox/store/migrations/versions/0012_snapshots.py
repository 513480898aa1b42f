"""Snapshots of sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "snapshots",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("complete", sa.Boolean(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("workspace", sa.Text()),
        sa.Column("session", sa.Text()),
        sa.Column("state_size", sa.BigInteger()),
        sa.Column("files", sa.Integer()),
        sa.Column("files_size", sa.BigInteger()),
        sa.Column("index_size", sa.Integer()),
        sa.Column("skipped", sa.Text()),
        sa.Column("details", sa.Text()),
        sa.Column("state_checksums", sa.LargeBinary()),
        sa.Column("files_checksums", sa.LargeBinary()),
    )
    op.create_index("ix_snapshots_expires_at", "snapshots", ["expires_at"])
    op.create_index("ix_snapshots_subject_created_at", "snapshots", ["subject", "created_at"])
    op.create_index("ix_snapshots_subject_workspace_session", "snapshots", ["subject", "workspace", "session"])
