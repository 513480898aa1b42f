"""Reads a column of text as dates, however they are written."""

import contextlib
import re
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from reachbox_guest.filetools.tables.grid import Cells, held_bytes
from reachbox_guest.filetools.tables.table import Column

STAMP = pa.timestamp("us")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    rf"(?P<day>\d{{1,4}}(?P<mark>[-/.])\d\d?(?P=mark)\d{{1,4}}|\d{{4}}年\d\d?月\d\d?日"
    rf"|\d\d?[- /]{_MONTH}[- /]\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}})"
    r"(?:(?P<gap>,? |T)\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?(?P<half> ?[ap]m)?"
    r"(?P<zone> ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?)?",
    re.IGNORECASE | re.ASCII,
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_MAX_SHAPES = 12


def readings(name: str, text: Cells, probe: list[str]) -> dict[str, Column]:
    """The column under each order of day, month and year that fits all of it, such as "dmy"."""
    if all(map(_ISO.match, probe)):
        for unit in ("us", "ns"):
            with contextlib.suppress(pa.ArrowInvalid):
                return {"ymd": column_of(name, text.cast(pa.timestamp(unit)), {"date_format": "ISO8601"})}
            with contextlib.suppress(pa.ArrowInvalid):
                return {"ymd": _zoned(name, text, unit)}
    coded = text.dictionary_encode()
    if not all(matches := [*map(DATE.fullmatch, _shapes(coded.dictionary))]):
        return {}
    found = {}
    for order in ("ymd", "dmy", "mdy"):
        formats = [*dict.fromkeys(_format(match, order) for match in matches if match)]
        if not all(formats) or len(formats) > _MAX_SHAPES:
            continue
        if (moments := _parsed(coded.dictionary, formats)) is not None:
            found[order] = column = column_of(name, moments.take(coded.indices), {"date_format": formats[0]})
            if any("%y" in each for each in formats):
                column.notes.append(f"{name!r} has years of two digits, which are read as 1969 to 2068.")
            if moments.type.tz:
                column.notes.append(f"{name!r} is given in UTC.")
    if "dmy" in found and "mdy" in found and all(match and match["mark"] == "." for match in matches):
        found["dmy"].notes.append(f"{name!r} is read with the day first, as is usual between full stops.")
        return {"dmy": found["dmy"]}
    return found


def column_of(name: str, moments: Cells, spelling: dict[str, Any]) -> Column:
    timed = moments.type.tz or not moments.cast(pa.date32(), safe=False).cast(moments.type).equals(moments)
    return Column(name, "datetime" if timed else "date", moments, spelling=spelling)


def _zoned(name: str, text: Cells, unit: str) -> Column:
    """One offset is kept, so that each moment stays on its own day. A column of pandas cannot hold several."""
    moments = text.cast(pa.timestamp(unit, "UTC"))
    found = pc.extract_regex(text, r"(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?$|Z$").drop_null()
    offsets = pc.binary_join_element_wise(found.field("hours"), found.field("minutes"), ":").unique().to_pylist()
    zones = {each.ljust(6, "0") if each.strip("+-:0") else "UTC" for each in offsets}
    if len(zones) > 1:
        return Column(name, "datetime", moments, [f"{name!r} has several offsets from UTC, so it is given in UTC."])
    return column_of(name, moments.cast(pa.timestamp(unit, zones.pop())), {"date_format": "ISO8601"})


def _format(shape: re.Match[str], order: str) -> str:
    """The format for strptime of a date of this shape, or nothing if its parts cannot be in that order."""
    pieces = re.split(r"([0-9]+|[A-Za-z]+)", shape["day"])
    parts = dict(zip(order, pieces[1::2], strict=True))
    year, month, day = parts["y"], parts["m"], parts["d"]
    if not (year.isdecimal() and day.isdecimal()) or len(day) > 2 or len(year) not in (2, 4):
        return ""
    if len(year) == 2 and (
        (shape["mark"] == "." and len(day + month) < 4)  # a version, such as 1.2.10
        or (order == "ymd" and (len(day + month) < 4 or not month.isdecimal()))
    ):
        return ""
    codes = {"y": "%Y" if len(year) == 4 else "%y", "d": "%d"}
    codes["m"] = "%m" if month.isdecimal() else "%b" if len(month) == 3 else "%B"
    pieces[1::2] = [codes[letter] for letter in order]
    if shape["gap"]:
        pieces += [shape["gap"], "%I:%M" if shape["half"] else "%H:%M"]
        pieces += [code for part, code in (("seconds", ":%S"), ("fraction", ".%f")) if shape[part]]
        pieces += [" " * shape["half"].startswith(" ") + "%p"] if shape["half"] else []
        if zone := shape["zone"]:
            pieces += [" " * zone.startswith(" ") + ("%Z" if "U" in zone else "%z")]
    return "".join(pieces)


def _shapes(text: Cells) -> list[str]:
    """The distinct cells, with 1 for every digit."""
    digits = pa.py_buffer(held_bytes(text).translate(bytes.maketrans(b"0123456789", b"1" * 10)))
    shapes = pa.Array.from_buffers(text.type, len(text), [*text.buffers()[:2], digits], offset=text.offset)
    return list(shapes.unique().to_pylist())


def _parsed(text: Cells, formats: list[str]) -> Cells | None:
    if any(code in each for each in formats for code in ("%f", "%z", "%Z")):
        return _parsed_by_pandas(text, formats)
    moments = pc.coalesce(*(pc.strptime(text, each, "us", error_is_null=True) for each in formats))
    if moments.null_count:
        return None
    # Arrow is far quicker, but takes 30 February for a day in early March.
    early = text.filter(pc.less_equal(pc.day(moments), 3))
    doubtful = early.filter(pc.match_substring_regex(early, r"(^|[^0-9:])(29|30|31)([^0-9:]|$)"))
    return None if len(doubtful) and _parsed_by_pandas(doubtful, formats) is None else moments


def _parsed_by_pandas(text: Cells, formats: list[str]) -> Cells | None:
    zoned = {each[-2:] in ("%z", "%Z") for each in formats}
    if len(zoned) > 1:
        return None
    cells, utc = text.to_pylist(), zoned.pop()
    tries = (pd.to_datetime(cells, format=each, errors="coerce", utc=utc).as_unit("us") for each in formats)
    moments = pc.coalesce(*map(pa.array, tries))
    return None if moments.null_count else moments
