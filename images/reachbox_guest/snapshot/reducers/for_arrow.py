"""Reducers by which Arrow's buffers are saved once however many slices use them, and polars' columns are mapped."""

import sys
from _frozen_importlib_external import PathFinder
from _pickle import PickleBuffer
from typing import Any

from reachbox_guest.snapshot.modules import imported, loaded
from reachbox_guest.snapshot.reduction import Deferred, Pickling, Uncarried, by_class
from reachbox_guest.snapshot.state_file import MAPPED_FROM

_WORTH_ARROW = 2**18  # polars copies a smaller column in less time than Arrow takes to import


def _buffer(pickler: Pickling, buffer: Any) -> Any:
    if buffer.size < MAPPED_FROM:
        return NotImplemented
    memory = pickler.once((buffer.address, buffer.size), Deferred(memoryview, PickleBuffer(buffer)))
    return loaded("pyarrow").py_buffer, (memory,)


def _polars_frame(_: Pickling, frame: Any) -> Any:
    if type(frame) is not loaded("polars").DataFrame or not any(map(_is_mapped, columns := frame.get_columns())):
        return NotImplemented
    return type(frame), (columns,)


def _polars_series(_: Pickling, series: Any) -> Any:
    if type(series) is not loaded("polars").Series or not _is_mapped(series):
        return NotImplemented
    newest = loaded("polars").CompatLevel.newest()  # its own layout, so nothing is converted
    chunks = [chunk.to_arrow(compat_level=newest) for chunk in series.get_chunks()]
    return _make_series, (series.name, chunks, series.flags)


def _polars_plan(_: Pickling, plan: Any) -> Any:
    reduced = plan.__reduce_ex__(5)
    if any(type(part) is bytes and b"cloudpickle" in part for part in reduced):
        raise Uncarried("polars would cut its Python function off from the session's variables")
    return reduced


def _is_mapped(series: Any) -> bool:
    """Arrow would give back other types for the rest, or polars would convert them."""
    polars, dtype = loaded("polars"), series.dtype
    simple = dtype in (polars.String, polars.Binary, polars.Boolean, polars.Date, polars.Datetime, polars.Duration)
    simple = simple or ((dtype.is_integer() or dtype.is_float()) and "128" not in str(dtype))
    if not simple or series.estimated_size() < _WORTH_ARROW:
        return False
    return "pyarrow" in sys.modules or PathFinder.find_spec("pyarrow") is not None


def _make_series(name: str, chunks: list[Any], flags: dict[str, bool]) -> Any:
    polars = imported("polars")
    series = polars.concat([polars.from_arrow(chunk, rechunk=False) for chunk in chunks], rechunk=False).alias(name)
    if flags["SORTED_ASC"] or flags["SORTED_DESC"]:
        return series.set_sorted(descending=flags["SORTED_DESC"])
    return series


choose = by_class(
    {
        "pyarrow.Buffer": _buffer,
        "polars.DataFrame": _polars_frame,
        "polars.Series": _polars_series,
        "polars.LazyFrame": _polars_plan,
        "polars.Expr": _polars_plan,
    }
)
