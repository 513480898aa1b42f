"""A table that has been read: typed columns, and what its reader should know about them."""

import datetime
import json
import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa

from reachbox_guest.filetools import Answer, FileToolError

MAX_COLUMNS = 1000
SAMPLE_CELL = 80
_EXACT_IN_JSON = 2**53


@dataclass
class Column:
    name: str
    type: str
    values: Any  # an Arrow array, or a list for nested JSON
    notes: list[str] = field(default_factory=list)
    spelling: Answer = field(default_factory=dict)  # how its text was written, as arguments of pandas.read_csv

    def series(self) -> Any:
        if isinstance(self.values, list):
            return pd.Series(self.values, dtype=object)
        kind = self.values.type
        if self.values.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            # NumPy's types would turn these into floats and objects.
            name = str(kind).replace("uint", "UInt").replace("int", "Int").replace("bool", "boolean")
            return self.values.to_pandas(types_mapper={kind: pd.api.types.pandas_dtype(name)}.get)
        return self.values.to_pandas()

    def sample(self, rows: int) -> list[Any]:
        first = self.values[:rows]
        if self.type == "date":
            first = first.cast(pa.date32())
        return [_for_json(value) for value in (first if isinstance(first, list) else first.to_pylist())]


@dataclass
class Table:
    columns: list[Column]
    rows: int | None  # None if only the start of the file was read, and that does not tell
    notes: list[str]
    about: Answer = field(default_factory=dict)  # more fields for the reply
    reader: str = ""  # the pandas function that may give the same table, and below, its arguments
    options: Answer = field(default_factory=dict)

    def frame(self) -> Any:
        return pd.DataFrame({column.name: column.series() for column in self.columns}, copy=False)


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise FileToolError(f"the table has {width:,} columns, over the limit of {MAX_COLUMNS:,}; use run_python")


def damaged(path: str, error: Exception) -> FileToolError:
    return FileToolError(f"{path!r} is damaged, has a password, or is not a table: {str(error)[:200]}")


def as_text(value: Any) -> str:
    """A cell as a person would type it."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return str(int(value))
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def short(text: str, most: int = SAMPLE_CELL) -> str:
    return text if len(text) <= most else text[:most] + "…"


def _for_json(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if value is None or (isinstance(value, int) and abs(value) < _EXACT_IN_JSON):
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return short(str(pd.Timedelta(value)) if isinstance(value, datetime.timedelta) else as_text(value))
