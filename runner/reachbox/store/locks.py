"""Makes transactions about one thing take turns."""

from sqlalchemy import BigInteger, Connection, bindparam, func, select

_LOCK = select(func.pg_advisory_xact_lock(bindparam("name", type_=BigInteger)))


def take_turn(db: Connection, digest: str) -> None:
    """Waits until no other transaction has named this hexadecimal digest. SQLite has only one writer anyway."""
    if db.dialect.name == "postgresql":
        db.execute(_LOCK, {"name": int(digest[:15], 16)})
