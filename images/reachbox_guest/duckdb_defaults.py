"""Keeps DuckDB within a run's memory, so that too large a query raises an error rather than gets the run killed.

DuckDB takes 80% of the limit and spills the rest to files. But a run's files are in memory too, as is its Python.
"""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from reachbox_guest import layout, meters, side_effects

_SHARE, _SHARE_TO_SPILL = 0.65, 0.15  # of the free memory; the rest is for what DuckDB does not count, and for results
_SPILL = f"{layout.HOME}/.duckdb-spill"  # not in /work, where it would be saved with the run's files
_OWN_SETTINGS = ("memory_limit", "max_memory", "temp_directory", "max_temp_directory_size")


def adapt(duckdb: Any, execute: Callable[[Any], None]) -> None:
    execute(duckdb)
    if not {"_duckdb", "duckdb.duckdb"} & sys.modules.keys():  # a script's own duckdb.py
        return
    if side_effects.loading:  # ahead of a script: forks would share its random numbers, and it has no run's limits
        duckdb.default_connection().close()
    connect = duckdb.connect

    @functools.wraps(connect)
    def connect_within_limits(*args: Any, **kwargs: Any) -> Any:
        connection = connect(*args, **kwargs)
        config = (args[2] if len(args) > 2 else kwargs.get("config")) or {}
        if not any(name in config for name in _OWN_SETTINGS):
            _limit(duckdb, connection)
        return connection

    duckdb.connect = connect_within_limits
    _limit_default_connection(duckdb)


def _limit_default_connection(duckdb: Any) -> None:
    """When `duckdb.sql` or its like is first looked up, since a connection starts threads.

    Wrapping them would not do: a query finds a DataFrame by its name in the frame that called.
    """
    names = {*dir(duckdb.DuckDBPyConnection), "default_connection"} & vars(duckdb).keys()
    held = {name: vars(duckdb).pop(name) for name in names if not name.startswith("_")}

    def release(name: str) -> Any:
        if name not in held:
            raise AttributeError(f"module 'duckdb' has no attribute {name!r}")
        duckdb.connect(":default:")
        vars(duckdb).update(held)
        return held[name]

    duckdb.__getattr__, duckdb.__dir__ = release, lambda: [*vars(duckdb).keys() | held.keys()]


def _limit(duckdb: Any, connection: Any) -> None:
    free, disk = meters.free_memory(), os.statvfs(layout.HOME)
    spill = min(free * _SHARE_TO_SPILL, disk.f_bavail * disk.f_frsize * 0.9)
    try:
        with connection.cursor() as cursor:
            [(folder,)] = cursor.execute("SELECT current_setting('temp_directory')").fetchall()
            if folder.endswith(".tmp"):  # else an earlier connection to this database has been through here
                cursor.execute(f"SET temp_directory = '{_SPILL}-{os.urandom(4).hex()}'")
                cursor.execute(f"SET max_temp_directory_size = '{spill:.0f}B'")
                cursor.execute(f"SET memory_limit = '{free * _SHARE:.0f}B'")
                # Or its allocator keeps up to 512 MB that is free, beyond that limit.
                cursor.execute("SET allocator_bulk_deallocation_flush_threshold = '8MB'")
    except duckdb.Error:  # the script has locked its settings, or this version lacks one
        pass
