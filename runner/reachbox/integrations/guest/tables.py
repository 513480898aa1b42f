"""A DataFrame or a Series as lists and arrays, and back again."""

import datetime
import re
import zoneinfo
from typing import Any

_COLUMN_TYPE = re.compile(r"object|str|string|boolean|U?Int(8|16|32|64)|Float(32|64)|period\[[\w-]{1,12}\]")


def table_parts(table: Any) -> list[Any]:
    columns = [_column(table.iloc[:, place]) for place in range(table.shape[1])]
    return [_labels(table.index), _labels(table.columns), columns]


def series_parts(series: Any) -> list[Any]:
    return [_labels(series.index), series.name, _column(series)]


def _column(values: Any) -> list[Any]:
    """Its kind, and then the parts of that kind."""
    import pandas

    kind, array = values.dtype, values.array
    if isinstance(kind, pandas.CategoricalDtype):
        return ["category", array.codes, _column(array.categories), bool(array.ordered)]
    if isinstance(kind, pandas.DatetimeTZDtype):
        return ["zoned", array.tz_convert(None).to_numpy(), str(kind.tz)]
    if isinstance(kind, pandas.IntervalDtype):
        return ["interval", _column(array.left), _column(array.right), array.closed]
    if isinstance(kind, pandas.PeriodDtype):
        return [str(kind), [None if each is pandas.NaT else str(each) for each in array]]
    is_plain = type(kind).__module__.startswith("numpy") and kind.kind != "O"
    return [str(kind), values.to_numpy() if is_plain else values.tolist()]


def _labels(index: Any) -> list[Any]:
    return [[*index.names], [_column(index.get_level_values(level)) for level in range(index.nlevels)]]


def _pandas() -> Any:
    try:
        import pandas
    except ImportError:
        return None
    return pandas


def _values(kind: str, values: Any, *more: Any) -> Any:
    if not (pandas := _pandas()):
        return _plain_values(kind, values, *more)
    if kind == "category":
        return pandas.Series(pandas.Categorical.from_codes(values, _values(*more[0]), ordered=more[1]))
    if kind == "zoned":
        return pandas.Series(values).dt.tz_localize("UTC").dt.tz_convert(_zone(*more))
    if kind == "interval":
        return pandas.Series(pandas.arrays.IntervalArray.from_arrays(_values(*values), _values(*more[0]), more[1]))
    return pandas.Series(values, dtype=kind if _COLUMN_TYPE.fullmatch(kind) else None)


def _plain_values(kind: str, values: Any, *more: Any) -> list[Any]:
    if kind == "category":
        categories = _plain_values(*more[0])
        return [None if code < 0 else categories[code] for code in values]
    if kind == "zoned":
        zone = _zone(*more)
        return [each and each.replace(tzinfo=datetime.UTC).astimezone(zone) for each in _plain_values("", values)]
    if kind == "interval":
        return [*zip(_plain_values(*values), _plain_values(*more[0]), strict=True)]
    if isinstance(values, list):
        return values
    is_time = values.dtype.kind in "mM"  # in nanoseconds they would become numbers
    return [*(values.astype(f"{values.dtype.kind}8[us]") if is_time else values).tolist()]


def _zone(name: str) -> datetime.tzinfo:
    """One that has no usual name is taken as UTC, which keeps each moment."""
    if offset := re.fullmatch(r"UTC([+-]\d\d:\d\d)?", name):
        return datetime.time.fromisoformat(f"00:00{offset[1] or 'Z'}").tzinfo or datetime.UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError):
        return datetime.UTC


def _index(names: list[Any], levels: list[Any]) -> Any:
    levels = [_values(*level) for level in levels]
    if not (pandas := _pandas()):
        return levels[0] if len(levels) == 1 else [*zip(*levels, strict=True)]
    if len(levels) == 1:
        return pandas.Index(levels[0], name=names[0], tupleize_cols=False)
    return pandas.MultiIndex.from_arrays(levels, names=names)


def build_table(index: list[Any], labels: list[Any], columns: list[Any]) -> Any:
    """Without pandas, it is what ``to_dict("split")`` gives."""
    rows, names, columns = _index(*index), _index(*labels), [_values(*column) for column in columns]
    if any(len(column) != len(rows) for column in columns):
        raise ValueError("a column is not as long as the index")
    if not (pandas := _pandas()):
        return {"index": rows, "columns": names, "data": [[*row] for row in zip(*columns, strict=True)]}
    return pandas.DataFrame(dict(enumerate(columns)), index=range(len(rows))).set_axis(rows).set_axis(names, axis=1)


def build_series(index: list[Any], name: object, column: list[Any]) -> Any:
    if not _pandas():
        return {"index": _index(*index), "name": name, "data": _values(*column)}
    series = _values(*column).set_axis(_index(*index))
    series.name = name
    return series
