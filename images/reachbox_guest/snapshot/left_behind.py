"""Names what stays in the container although no variable holds it."""

import re
import sys
from collections.abc import Iterator
from typing import Any

from reachbox_guest.snapshot.modules import LoadedModules

_UNSEEN_BY_CURSOR = r"""(?i)\.(register|create_function)\(|create\s+(or\s+replace\s+)?(temp|macro)|["']\s*set\s"""


def find(modules: LoadedModules, cells: str) -> Iterator[tuple[str, str]]:
    yield from _threads(modules)
    yield from _duckdb_tables(cells)
    if "polars" in sys.modules and "set_random_seed(" in cells:
        yield "polars' random state", "polars does not reveal it; call set_random_seed again"


def _threads(modules: LoadedModules) -> Iterator[tuple[str, str]]:
    threading = sys.modules.get("threading")
    for thread in threading.enumerate() if threading else ():
        work = getattr(thread, "_target", None) or getattr(thread, "function", None) or thread.run
        named = any(thread is value for value in vars(modules.main).values())
        if modules.is_own(getattr(work, "__module__", None)) and not named:
            yield f"thread {thread.name}", "it runs in this container"


def _duckdb_tables(cells: str) -> Iterator[tuple[str, str]]:
    """Those made with ``duckdb.sql``. `duckdb_defaults` holds that name back until the session first uses it."""
    duckdb: Any = sys.modules.get("duckdb")
    if "default_connection" not in getattr(duckdb, "__dict__", ()):
        return
    try:
        with duckdb.default_connection().cursor() as cursor:  # a query of its own would end one that is being read
            names = [name for (name,) in cursor.execute("SELECT table_name FROM information_schema.tables").fetchall()]
    except Exception:
        names = []
    if names or re.search(_UNSEEN_BY_CURSOR, cells):
        listed = f" ({', '.join(names)[:200]})" if names else ""
        yield "duckdb's default connection", f"its tables{listed}, views and settings stay in this container"
