"""Sign-ins to the console, and the record of runs."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("key_id", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_sign_ins_expires_at", "sign_ins", ["expires_at"])
    op.create_table(
        "run_records",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("at", sa.Double(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("trace_id", "span_id", "subject", "tool", "status")),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("wall_ms", sa.Double(), nullable=False),
        sa.Column("denials", sa.Integer(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("figures", sa.LargeBinary(), nullable=False),
        sqlite_autoincrement=True,
    )
    for columns in (["at"], ["trace_id", "subject"], ["subject", "id"]):
        op.create_index(f"ix_run_records_{'_'.join(columns)}", "run_records", columns)
