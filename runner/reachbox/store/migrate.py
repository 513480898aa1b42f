"""Brings a database up to date. Migrations are ``migrations/versions/NNNN_name.py``, with NNNN as their revision."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect

from reachbox.errors import ConfigError

MIGRATIONS = Path(__file__).with_name("migrations")
_alembic_is_global = threading.Lock()


def revisions() -> list[str]:
    return sorted(path.name[:4] for path in MIGRATIONS.glob("versions/[0-9]*.py"))


def upgrade(db: Connection) -> None:
    known, current = revisions(), None
    if inspect(db).has_table("alembic_version"):
        current = db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if current == known[-1]:
        return
    if current is not None and current not in known:
        raise ConfigError(f"the database is at revision {current}, which this Reachbox does not know; upgrade Reachbox")

    from alembic import command  # start-up time: the usual case, above, should not pay for it
    from alembic.config import Config

    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _alembic_is_global:
        command.upgrade(config, "head")
