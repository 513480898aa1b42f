"""Makes transactions about one thing take turns."""

from sqlalchemy import BigInteger, Connection, func, literal, select


def take_turn(db: Connection, digest: str) -> None:
    """Waits until no other transaction has named this hexadecimal digest. SQLite has only one writer anyway."""
    if db.dialect.name == "postgresql":
        db.execute(select(func.pg_advisory_xact_lock(literal(int(digest[:15], 16), BigInteger))))
