"""Several workspaces for a subject, with folders, modes and times. What a subject had is its default workspace."""

import stat
import time
from pathlib import PurePosixPath

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_SANDBOX_TOOLS = "'run_python', 'run_shell', 'run_code', 'read_file', 'write_file', 'edit_file', 'delete_file'"
_SANDBOX_TOOLS += ", 'list_files', 'search_files', 'inspect_table'"


def upgrade() -> None:
    op.drop_table("workspaces")
    op.create_table(
        "workspace_totals",
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("commits", sa.BigInteger(), nullable=False),
        sa.Column("workspaces", sa.Integer(), nullable=False),
        sa.Column("entries", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "workspaces",
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("files", sa.Integer(), nullable=False),
        sa.Column("entries", sa.Integer(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "workspace_entries",
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("workspace", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("path", sa.Text(), primary_key=True),
        sa.Column("blob", sa.Text()),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("mode", sa.Integer(), nullable=False),
        sa.Column("mtime_ns", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "workspace_packages",
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("workspace", sa.Text(), primary_key=True),
        sa.Column("package", sa.Text(), primary_key=True),
        sa.Column("requirement", sa.Text(), nullable=False),
    )
    _move_files(op.get_bind(), int(time.time()))
    op.drop_table("workspace_files")

    for table in ("ledger", "jobs", "results"):
        op.add_column(table, sa.Column("workspace", sa.Text()))
    op.execute(f"UPDATE ledger SET workspace = '' WHERE tool IN ({_SANDBOX_TOOLS})")
    op.execute(f"UPDATE jobs SET workspace = '' WHERE tool IN ({_SANDBOX_TOOLS})")


def _move_files(db: sa.Connection, now: int) -> None:
    files = f"SELECT subject, 1, path, blob, size, {stat.S_IFREG | 0o644}, {now * 10**9} FROM workspace_files"
    op.execute(f"INSERT INTO workspace_entries {files}")
    folder = f"(:subject, 1, :path, NULL, 0, {stat.S_IFDIR | 0o755}, {now * 10**9})"
    for subject in db.scalars(sa.text("SELECT DISTINCT subject FROM workspace_files WHERE path LIKE '%/%'")).all():
        paths = db.scalars(sa.text("SELECT path FROM workspace_files WHERE subject = :subject"), {"subject": subject})
        folders = {str(above) for path in paths for above in PurePosixPath(path).parents} - {"."}
        rows = [{"subject": subject, "path": path} for path in folders]
        db.execute(sa.text(f"INSERT INTO workspace_entries VALUES {folder}"), rows)
    op.execute(
        f"INSERT INTO workspaces SELECT subject, '', 1, 1, COUNT(blob), COUNT(*), SUM(size), {now}"
        " FROM workspace_entries GROUP BY subject"
    )
    op.execute("INSERT INTO workspace_totals SELECT subject, 1, 0, entries, size FROM workspaces")
