"""Reads CSV and its relatives into a grid of text."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from reachbox_guest.filetools import FileToolError
from reachbox_guest.filetools.tables import numerals
from reachbox_guest.filetools.tables.grid import Cells, Grid, trimmed
from reachbox_guest.filetools.tables.table import check_width

SEPARATORS = "\t;|,"  # where two fit, the comma is the likelier to be part of a value
_HEAD_BYTES, _HEAD_ROWS = 65_536, 100
_SNIFFED, _BATCH = 10, 5000
_FEW_UNEVEN_CELLS = 4000
_HINT = re.compile(r'"?sep=([^\r\n"])"?[^\w\r\n]*[\r\n]')
_QUOTED = re.compile(r'(?<![^\n\r\t;|, ])"(?:[^"]|"")*+"')
_DECIMAL_COMMA = re.compile(r"-?[\d. ]+(,\d+)?")


@dataclass
class CsvStyle:
    separator: str
    quoted: bool = True
    escape: str | None = None


def read(data: bytes, path: str, whole: bool) -> tuple[Grid, str]:
    """The grid and the separator. ``data`` is UTF-8; unless it is the whole file, it may end within a row."""
    csv.field_size_limit(max(csv.field_size_limit(), len(data)))
    head = _head(data)
    hint = _HINT.match(head)
    if hint:
        data = data[len(hint[0].encode()) - 1 :]  # it stays, as an empty row
    style = CsvStyle(hint[1] if hint else _separator(head))
    if style.separator != " " and (b'"' not in data or _is_regular(data, style, whole)):
        with contextlib.suppress(pa.ArrowInvalid):  # many uneven rows, or a huge one
            return _by_arrow(data, style), style.separator
    try:
        return _by_python(data, style, path, whole), style.separator
    except FileToolError:
        if b'\\"' not in data and style.separator != "\t":
            raise
    # Databases write a backslash before a quotation mark, or, between tabs, quote nothing.
    style.escape, style.quoted = ("\\", True) if b'\\"' in data else (None, False)
    return _by_python(data, style, path, whole), style.separator


def _head(data: bytes) -> str:
    """Whole lines from the start, unless the first is huge."""
    head = data[:_HEAD_BYTES]
    return (head if len(data) <= _HEAD_BYTES else head.rpartition(b"\n")[0] or head).decode(errors="ignore")


def _separator(head: str) -> str:
    """The sniffer gives up on titles and footnotes, so it is shown only lines that are like one another."""
    unquoted = _QUOTED.sub("x", head) if '"' in head else head
    filled = (line for line in re.split(r"[\r\n]+", unquoted) if line.strip())
    lines = [re.sub("[\"']", "", line) for line in islice(filled, _HEAD_ROWS)]
    named = len(lines) > 2 and not {*lines[0]} & {*SEPARATORS}
    if named and "," in head and all(map(_DECIMAL_COMMA.fullmatch, lines[1:])):
        return ";"  # one column of numbers, whose commas part nothing
    sniffer = csv.Sniffer()
    sniffer.preferred = [*SEPARATORS]
    alike = {separator: _lines_alike(lines, separator) for separator in SEPARATORS}
    answers = set()
    for separator in filter(alike.__getitem__, SEPARATORS):
        with contextlib.suppress(csv.Error):
            answers.add(sniffer.sniff("\n".join(alike[separator][:_SNIFFED]), SEPARATORS).delimiter)
    fitting = [each for each in SEPARATORS if each in answers and (len(alike[each]) > 1 or each in lines[0])]
    if not fitting and _is_parted_by_spaces(lines):
        return " "
    if any(each != "," and len(alike[each]) > 1 and re.search(r"[^\W\d]", alike[each][0]) for each in fitting):
        # Another separator fits a line of names, so commas between digits may well be decimal marks.
        alike[","] = [line for line in alike[","] if re.search(r"\D,|,\D", line)]
    return max(fitting, key=lambda each: len(alike[each]), default=",")


def _is_parted_by_spaces(lines: list[str]) -> bool:
    """Only if every line has as many words, and most are numbers. The sniffer would also part first and last names."""
    words = [word for line in lines[1:] for word in line.split()]
    lengths, numbers = {len(line.split()) for line in lines}, sum(map(numerals.is_number, words))
    grouped = all(map(numerals.is_number, lines[1:]))  # such as 1 250
    return len(lengths) == 1 and lengths != {1} and numbers * 2 > len(words) and not grouped


def _lines_alike(lines: list[str], separator: str) -> list[str]:
    """The largest set of lines that hold the separator equally often."""
    counts = Counter(filter(None, (line.count(separator) for line in lines)))
    usual = max(counts, key=lambda count: (counts[count], count), default=-1)
    return [line for line in lines if line.count(separator) == usual]


def _is_regular(data: bytes, style: CsvStyle, whole: bool) -> bool:
    """Whether quotation marks stand only around whole cells. Arrow would let a stray one swallow rows."""
    ends = rf"\x{{{ord(style.separator):x}}}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {ends}][^{ends}]*)?)'
    last = cell if whole else rf'(?:{cell}|"(?:[^"]|"")*)'
    return bool(pc.match_substring_regex(pa.scalar(data, pa.large_binary()), rf"\A(?:{cell}[{ends}])*{last}\z").as_py())


def _rows(text: str | IO[str], style: CsvStyle, strict: bool = False) -> Any:
    return csv.reader(
        io.StringIO(text, newline="") if isinstance(text, str) else text,
        delimiter=style.separator,
        quoting=csv.QUOTE_MINIMAL if style.quoted else csv.QUOTE_NONE,
        escapechar=style.escape,
        skipinitialspace=True,
        strict=strict,
    )


def _usual_length(lengths: list[int]) -> int:
    counts = Counter(filter(None, lengths))
    return max(counts, key=lambda length: (counts[length], length), default=1)


def _by_arrow(data: bytes, style: CsvStyle) -> Grid:
    """Arrow reads the rows of the usual length. The few others, such as titles, are put back among them."""
    width = _usual_length([*map(len, islice(_rows(_head(data), style), _HEAD_ROWS))])
    check_width(width)
    others: dict[int, list[str]] = {}

    def set_aside(row: Any) -> str:
        others[row.number - 1] = next(_rows(row.text, style))
        return "skip" if len(others) * width < _FEW_UNEVEN_CELLS else "error"

    names = [*map(str, range(width))]
    table = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(use_threads=False, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=style.separator,
            newlines_in_values=b'"' in data,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
    check_width(widest := max([width, *map(len, others.values())]))
    columns = table.columns + [pa.chunked_array([pa.nulls(len(table), pa.string())])] * (widest - width)
    if others:
        columns = [_with_rows(cells, at, others) for at, cells in enumerate(columns)]
    return Grid([*map(_tidy, columns)], uneven={number: len(row) for number, row in others.items()})


def _with_rows(cells: Cells, at: int, rows: dict[int, list[str]]) -> Cells:
    chunks, start = [], 0
    for before, (number, row) in enumerate(rows.items()):
        chunks += [*cells[start : number - before].chunks, pa.array([*row[at : at + 1], ""][:1], pa.string())]
        start = number - before
    return trimmed(pa.chunked_array([*chunks, *cells[start:].chunks], pa.string()))


def _tidy(cells: Cells) -> Cells:
    """In most columns no cell begins or ends with a space of any kind, which is much quicker to see than to trim."""
    cells = cells.combine_chunks()
    _, offsets, text = cells.buffers()
    held = np.frombuffer(text or b"", np.int8)  # signed, so that all but ASCII is below zero
    if held.min(initial=127) > ord(" "):
        return cells
    starts = np.frombuffer(offsets, np.int32)
    edges = (held.take(places, mode="clip").min() for places in (starts, starts - 1))
    return trimmed(cells) if min(edges) <= ord(" ") else cells


def _by_python(data: bytes, style: CsvStyle, path: str, whole: bool) -> Grid:
    """Slower, but it takes rows of any length, and spaces around quoted cells."""
    tables, lengths, rows = [], [], _strict_rows(data, style, path, whole)
    while batch := [*islice(rows, _BATCH)]:
        lengths += [len(row) for row in batch]
        check_width(widest := max(lengths[-len(batch) :]))
        if widest * len(lengths) > 20 * len(data) + (1 << 21):
            raise FileToolError(f"{path!r} has a few rows of {widest} cells among short ones; use csv.reader on it")
        columns = zip_longest(*(row or [""] for row in batch))
        tables.append(pa.table({str(at): trimmed(pa.array(cells, pa.string())) for at, cells in enumerate(columns)}))
    if not tables:
        return Grid([])
    width = _usual_length(lengths[:_HEAD_ROWS])
    uneven = {number: length for number, length in enumerate(lengths) if length not in (0, width)}
    return Grid(pa.concat_tables(tables, promote_options="default").columns, uneven=uneven)


def _strict_rows(data: bytes, style: CsvStyle, path: str, whole: bool) -> Iterator[list[str]]:
    if b'" ' in data and style.quoted and not style.escape and style.separator != " ":
        ends = re.escape(style.separator.encode()) + rb"\r\n"
        data = re.sub(rb'(?<![^%b])( *+"(?:[^"]|"")*+") *' % ends, rb"\1", data)
    reader, line = _rows(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), style, strict=True), 0
    try:
        for row in reader:
            yield row
            line = reader.line_num
    except csv.Error as error:
        if whole or "unexpected end" not in str(error):
            raise FileToolError(
                f"{path!r} has a misplaced quotation mark from line {line + 1} ({error}); "
                "mend it with edit_file, or give pd.read_csv quoting=3 to take every such mark as text"
            ) from None
