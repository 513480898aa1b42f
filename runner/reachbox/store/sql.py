"""The little SQL that differs between SQLite and PostgreSQL."""

import json
from typing import Any

from sqlalchemy import Connection, Dialect, Double, Table, Text, TypeDecorator, bindparam
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from reachbox.clock import SYSTEM


class _Now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(_Now, "sqlite")
def _now_on_sqlite(_: _Now, compiler: SQLCompiler, **__: Any) -> str:
    return _moved("((julianday('now') - 2440587.5) * 86400.0)", compiler)


@compiles(_Now, "postgresql")
def _now_on_postgresql(_: _Now, compiler: SQLCompiler, **__: Any) -> str:
    return _moved("CAST(EXTRACT(EPOCH FROM clock_timestamp()) AS DOUBLE PRECISION)", compiler)


def _moved(now: str, compiler: SQLCompiler) -> str:
    """With another clock than the system's, the database's runs as far ahead as that one does."""
    if (clock := getattr(compiler.dialect, "clock", SYSTEM)) is SYSTEM:
        return now
    ahead: Any = bindparam(None, callable_=lambda: clock.now() - SYSTEM.now(), type_=Double())
    return f"({now} + {compiler.process(ahead)})"


NOW = _Now()  # Unix seconds on the database's clock, which all processes share


class Json(TypeDecorator[Any]):
    """JSON kept as ASCII text, so that key order and any character, NUL included, come back as they went in."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value, separators=(",", ":"))

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


def insert_new(db: Connection, table: Table, /, **values: Any) -> bool:
    """Insert a row unless it would break a unique constraint. True if it went in."""
    insert = sqlite.insert(table) if db.dialect.name == "sqlite" else postgresql.insert(table)
    statement = insert.values(values).on_conflict_do_nothing().execution_options(preserve_rowcount=True)
    return db.execute(statement).rowcount == 1
