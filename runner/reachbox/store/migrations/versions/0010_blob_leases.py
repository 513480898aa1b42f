"""Uploads and downloads that are under way."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "blob_leases",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("blob", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("workspace", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("uploading", sa.Boolean(), nullable=False),
        sa.Column("ends_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_blob_leases_blob", "blob_leases", ["blob"])
    op.create_index("ix_blob_leases_subject", "blob_leases", ["subject"])
