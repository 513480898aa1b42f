"""Works out what each column of text cells holds. Where a spelling could mean two things, it says so."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

MISSING = frozenset({"N/A", "n/a", "NA", "#N/A", "null", "NULL", "None", "NaN", "nan", "-"})
_NUMBERS = {
    ".": re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?)", re.ASCII),
    ",": re.compile(r"[-+]?(?:\d+(?:,\d+)?(?:[eE][-+]?\d+)?|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?)", re.ASCII),
}
GROUPING = {".": ",", ",": "."}
_IDENTIFIER = re.compile(r"0\d+|\d{16,}")  # as a number, it would lose its zeros or its last digits
_DRESSED = re.compile(r"[-+(]?[$€£¥￥]?\s?\d[\d\s.,']*(?:[%$€£)元]|\s[A-Za-z]{1,3})?")  # with a unit or spaces
_DATE = re.compile(r"\d{1,4}[-/.年 ]\w{1,3}[-/.月 ]\d")
_DAYS = [
    *(sep.join(order) for sep in "-/." for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"), ("%m", "%d", "%Y"))),
    *("%Y年%m月%d日", "%d-%b-%Y", "%d %b %Y", "%d-%b-%y", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d", "%d.%m.%y"),
]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


@dataclass
class Column:
    name: str
    cells: set[str]  # each distinct one
    type: str = "text"
    format: str | None = None
    doubt: str | None = None
    convert: Callable[[str], Any] = str
    values: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.values = self.cells - MISSING - {""}

    @property
    def missing(self) -> list[str]:
        """In text, NA may well be North America."""
        return ["", *sorted(self.cells & MISSING if self.type != "text" else ())]

    def value(self, cell: str) -> Any:
        return None if cell in self.missing else self.convert(cell)


def classify(columns: list[Column], separator: str) -> str:
    """Sets each column's type, and returns the table's decimal mark."""
    fits = [{mark for mark in _NUMBERS if all(map(_NUMBERS[mark].fullmatch, each.values))} for each in columns]
    evidence = {min(marks) for marks in fits if len(marks) == 1}
    mark = "," if evidence == {","} else "."
    for column, marks in zip(columns, fits, strict=True):
        if not column.values:
            column.type = "text" if column.cells - {""} else "empty"
        elif marks and not any(map(_IDENTIFIER.fullmatch, column.values)):
            _as_number(column, marks, mark, separator if len(evidence) != 1 else ",")
        elif {value.lower() for value in column.values} <= {"true", "false"}:
            column.type, column.convert = "boolean", lambda cell: cell.lower() == "true"
        elif all(map(_DATE.match, column.values)):
            _as_date(column)
        elif odd := [value for value in column.values if not is_figure(value)]:
            wordy = [value for value in odd if not _DRESSED.fullmatch(value)]
            if len(wordy) * 2 < len(column.values):
                column.doubt = f"it looks like numbers or dates, but holds {min(wordy or odd)[:40]!r}"
    return mark


def is_figure(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values()) or bool(_DATE.match(cell))


def _as_number(column: Column, marks: Collection[str], mark: str, separator: str) -> None:
    # Semicolons separate cells where a comma may be the decimal mark, and commas where it is not.
    unsure = {";": ".,", ",": ""}.get(separator, ",") if len(marks) == 2 else ""
    if mark not in marks:
        unsure = ".,"
    if example := min((value for value in column.values if set(value) & set(unsure)), default=None):
        column.doubt = f"in {example!r}, the mark may be a decimal one or may group thousands; ask which"
        return
    whole = not any(set(value) & {mark, "e", "E"} for value in column.values)
    column.type = "integer" if whole else "number"
    column.convert = lambda cell: _number(cell.replace(GROUPING[mark], "").replace(mark, "."), whole)


def _number(text: str, whole: bool) -> float:
    return int(text) if whole else float(text)


def _as_date(column: Column) -> None:
    spellings = ["ISO8601"] if _reads(column.values, "ISO8601") else (day + time for day in _DAYS for time in _TIMES)
    fitting = [spelling for spelling in spellings if _reads(column.values, spelling)]
    if len(fitting) > 1:
        column.doubt = f"dates such as {min(column.values)!r} may be {' or '.join(fitting)}; ask which"
    elif fitting:
        column.format = spelling = fitting[0]
        timed = any(_moment(value, spelling).time() != datetime.min.time() for value in column.values)
        column.type = "datetime" if timed else "date"
        column.convert = lambda cell: _moment(cell, spelling).isoformat()[: None if timed else 10]


def _reads(values: Collection[str], spelling: str) -> bool:
    try:
        return all(_moment(value, spelling) for value in values)
    except ValueError:
        return False


def _moment(cell: str, spelling: str) -> datetime:
    return datetime.fromisoformat(cell) if spelling == "ISO8601" else datetime.strptime(cell, spelling)
