"""Writes ``read_with``. It is a plain pandas call only where that call is seen to give the table that was read."""

import os
import warnings
from typing import Any

import pandas as pd

from reachbox_guest.filetools import Answer
from reachbox_guest.filetools.lookalikes import literal
from reachbox_guest.filetools.tables.table import Table

_CHECKED_BYTES = {"read_csv": 1 << 20, "read_json": 1 << 18, "read_excel": 1 << 16}  # a check reads the file again
_MAX_CHECKED_CELLS, _MAX_LENGTH = 200_000, 400


def read_with(table: Table, path: str, header_row: int | None) -> str:
    # pandas would take some names for addresses, or for a home folder.
    if table.reader and ":" not in path and not path.startswith("~"):
        options = _options(table)
        call = _call(f"pd.{table.reader}", path, options)
        if table.reader == "read_parquet" or (len(call) <= _MAX_LENGTH and _gives(table, path, options)):
            return call
    options = {"sheet": table.about.get("sheet"), "header_row": header_row, "encoding": table.about.get("encoding")}
    return _call("__import__('reach').read_table", path, {k: v for k, v in options.items() if v is not None})


def _call(function: str, path: str, options: Answer) -> str:
    return f"{function}({literal(path)}{''.join(f', {name}={value!r}' for name, value in options.items())})"


def _options(table: Table) -> Answer:
    options = dict(table.options)
    if table.reader != "read_csv":
        return options
    partial, types, formats = table.rows is None, {}, {}
    for column in table.columns:
        options |= {key: column.spelling[key] for key in ("decimal", "thousands") if key in column.spelling}
        if "date_format" in column.spelling:
            formats[column.name] = column.spelling["date_format"]
        elif column.type in ("integer", "boolean") and column.values.null_count:
            types[column.name] = "Int64" if column.type == "integer" else "boolean"
        elif column.type == "empty" or (column.type == "text" and (partial or _starts_with_a_digit(column.sample(5)))):
            types[column.name] = "str"
    if types:
        options["dtype"] = types
    if formats:
        shared = {*formats.values()}
        options |= {"parse_dates": [*formats], "date_format": shared.pop() if len(shared) == 1 else formats}
    if partial:  # further down, NA may be North America
        words = {each.name: ["", *each.spelling.get("na_values", ())] for each in table.columns}
        options |= {"keep_default_na": False, "na_values": words if any(each[1:] for each in words.values()) else [""]}
    return options


def _starts_with_a_digit(values: list[Any]) -> bool:
    return all(value is None or value.lstrip("+-")[:1].isdigit() for value in values)


def _gives(table: Table, path: str, options: Answer) -> bool:
    rows, most = len(table.columns[0].values), _MAX_CHECKED_CELLS // len(table.columns)
    if table.rows is None and table.reader == "read_csv":
        options = options | {"nrows": (rows := min(rows, most))}
    elif table.rows is None or rows > most or os.path.getsize(path) > _CHECKED_BYTES[table.reader]:
        return False
    try:
        with warnings.catch_warnings(action="error"):
            warnings.filterwarnings("ignore", ".*load_merged_cells", DeprecationWarning)  # to pandas; Python hides it
            theirs = getattr(pd, table.reader)(path, **options)
    except Exception:  # whatever pandas makes of the file, the reading that is sure to work remains
        return False
    return bool(theirs.equals(table.frame().iloc[:rows]))
