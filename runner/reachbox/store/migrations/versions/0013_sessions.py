"""Named sessions, awake or asleep."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("workspace", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("holder", sa.Text()),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.Column("request", sa.Text()),
        sa.Column("snapshot", sa.Text()),
        sa.Column("problem", sa.Text()),
    )
    op.create_index("ix_sessions_holder", "sessions", ["holder"])
