"""Jobs wait in a line for each subject."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("line", sa.Text(), server_default=""))
    op.execute("UPDATE jobs SET line = 'jobs ' || subject WHERE state <> 'done'")
    op.create_index("ix_jobs_state_queue_line_created_at", "jobs", ["state", "queue", "line", "created_at"])
