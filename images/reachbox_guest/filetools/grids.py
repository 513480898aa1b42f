"""Opens a text file or a workbook as rows of text cells."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from reachbox_guest.filetools import Answer, FileToolError
from reachbox_guest.filetools.charsets import encoding_of

Row = list[str]


@dataclass
class Grid:
    rows: Iterator[Row]
    reader: str  # the pandas function that reads it, and below, what that needs
    options: Answer
    about: Answer = field(default_factory=dict)


def from_text(path: str, encoding: str | None) -> Grid:
    encoding = encoding_of(path, encoding)
    with open(path, encoding=encoding, newline="") as file:
        head = file.read(200_000)
    options: Answer = {} if encoding == "utf-8" else {"encoding": encoding}
    if re.match(r"\s*<(!doctype|html|table|\?xml|meta)", head, re.IGNORECASE):
        raise FileToolError(f"{path!r} is HTML or XML, whatever its name; parse it in run_python, or save it as .xlsx")
    if listed := re.match(r'\s*(\[)?\s*\{\s*"', head):
        options |= {} if listed[1] else {"lines": True}
        return Grid(_json_rows(path, encoding, lines=not listed[1]), "read_json", options)
    csv.field_size_limit(1 << 30)
    hint = re.match(r'"?sep=(.)"?\s', head)
    separator = hint[1] if hint else max(",\t;|", key=lambda candidate: _fit(head, candidate))
    options |= {} if separator == "," else {"sep": separator}
    options |= {"skipinitialspace": True} if f"{separator} " in head else {}
    return Grid(_csv_rows(path, encoding, separator, hinted=bool(hint)), "read_csv", options)


def _fit(head: str, separator: str) -> tuple[int, int]:
    """How many rows the separator splits alike, and into how many cells."""
    rows = islice(csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True), 200)
    widths = Counter(len(row) for row in rows if row)
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))


def _csv_rows(path: str, encoding: str, separator: str, hinted: bool) -> Iterator[Row]:
    with open(path, encoding=encoding, newline="") as file:
        reader, line = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True), 0
        try:
            for row in reader:
                yield [] if hinted and not line else row
                line = reader.line_num
        except csv.Error as error:
            raise FileToolError(f"{path!r} has a misplaced quotation mark from line {line + 1}: {error}") from None


def _json_rows(path: str, encoding: str, lines: bool) -> Iterator[Row]:
    """Read twice, since any record may bring a new key."""
    keys = list({key: None for record in _records(path, encoding, lines) for key in record})
    yield keys
    for record in _records(path, encoding, lines):
        yield [_cell(record.get(key)) for key in keys]


def _records(path: str, encoding: str, lines: bool) -> Iterator[Answer]:
    with open(path, encoding=encoding) as file:
        for number, text in enumerate(file if lines else [file.read()], 1):
            try:
                parsed = json.loads(text) if text.strip() else []
            except json.JSONDecodeError as error:
                line = number if lines else error.lineno
                raise FileToolError(f"line {line} of {path!r} is not a whole JSON record: {error.msg}") from None
            for record in parsed if isinstance(parsed, list) else [parsed]:
                if not isinstance(record, dict):
                    raise FileToolError(f"line {number} of {path!r} holds something other than JSON objects")
                yield record


def from_workbook(path: str, old: bool, sheet: str | None) -> Grid:
    sheets = _old_sheets(path) if old else _sheets(path)
    if sheet is None:
        filled = (name for name, rows in sheets.items() if any(map(any, islice(rows(), 1000))))
        chosen = next(chain(filled, sheets))
    elif not (chosen := next((name for name in sheets if name.strip().lower() == sheet.strip().lower()), "")):
        raise FileToolError(f"{path!r} has no sheet {sheet!r}; it has {', '.join(map(repr, sheets))}")
    return Grid(sheets[chosen](), "read_excel", {"sheet_name": chosen}, {"sheet": chosen, "sheets": list(sheets)})


def _sheets(path: str) -> Answer:
    """For each sheet, a function that gives its rows."""
    import openpyxl  # slow to import, and a user's own requirements may lack it

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some programs write wrong ones
        return map(_cells, sheet.iter_rows(values_only=True))

    with open(path, "rb") as file:  # given a path, openpyxl would go by its suffix
        book = openpyxl.load_workbook(io.BytesIO(file.read()), read_only=True, data_only=True)
    shown_first = sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
    return {sheet.title: lambda sheet=sheet: rows(sheet) for sheet in shown_first}


def _old_sheets(path: str) -> Answer:
    import xlrd  # slow to import, and a user's own requirements may lack it

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment if cell.value >= 1 else moment.time()
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    book = xlrd.open_workbook(path, logfile=io.StringIO())
    shown_first = sorted(book.sheets(), key=lambda sheet: bool(sheet.visibility))
    return {sheet.name: lambda sheet=sheet: (_cells(map(value, row)) for row in sheet) for sheet in shown_first}


def _cells(values: Iterable[Any]) -> Row:
    return [_cell(int(value) if isinstance(value, float) and value.is_integer() else value) for value in values]


def _cell(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
