"""Celery's heartbeats say which workers are alive, so no table does."""

from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.drop_table("workers")
