"""``inspect_table``. It goes by what a file holds, not by its suffix."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import Any

from reachbox_guest.filetools import Answer, FileToolError, describe
from reachbox_guest.filetools.columns import GROUPING, MISSING, Column, classify, is_figure
from reachbox_guest.filetools.grids import Grid, Row, from_text, from_workbook

SAMPLE, SAMPLE_CELL = 5, 80
TYPED_CELLS = 300_000  # the rows after these are only counted
MAX_COLUMNS = 1000
_TOTAL = re.compile(r"(grand |sub)?totals?\b|sum\b|[合总小]\s*计", re.IGNORECASE)


def inspect_table(
    path: str, sheet: str | None = None, header_row: int | None = None, encoding: str | None = None
) -> Answer:
    with open(path, "rb") as file:
        magic = file.read(4)
    if magic not in (b"PAR1", b"PK\3\4", b"\xd0\xcf\x11\xe0"):
        return {**describe(path), **_table(path, from_text(path, encoding), header_row)}
    try:
        if magic == b"PAR1":
            return {**describe(path), **_parquet(path)}
        return {**describe(path), **_table(path, from_workbook(path, magic != b"PK\3\4", sheet), header_row)}
    except (FileToolError, MemoryError):
        raise
    except Exception as error:  # each library has many kinds for a file that it cannot read
        raise FileToolError(f"{path!r} is damaged, has a password, or is not a table: {str(error)[:200]}") from None


def _parquet(path: str) -> Answer:
    from pyarrow import parquet  # slow to import, and a user's own requirements may lack it

    with parquet.ParquetFile(path) as file:
        _check_width(len(file.schema_arrow))
        sample = [row for batch in islice(file.iter_batches(SAMPLE), 1) for row in batch.to_pylist()]
        return {
            "rows": file.metadata.num_rows,
            "columns": [{"name": column.name, "type": str(column.type)} for column in file.schema_arrow],
            "sample": [[_short(value) for value in row.values()] for row in sample],
            "read_with": f"pd.read_parquet({path!r})",
            "notes": [],
        }


def _table(path: str, grid: Grid, header_row: int | None) -> Answer:
    raw = list(islice(grid.rows, (header_row or 0) + 200))
    top = [_stripped(row) for row in raw]
    if not any(top) or (header_row or 0) > len(top):
        raise FileToolError(f"{path!r} has no row {header_row}" if any(top) else f"{path!r} is empty")
    if grid.reader == "read_json":
        header_row = 1
    elif header_row is None:
        header_row = _find_header(top)
    header = top[header_row - 1] if header_row else []
    _check_width(width := max(map(len, top)))
    body = TableBody(chain(raw[header_row:], grid.rows), TYPED_CELLS // width)
    cells = zip_longest(*body.first, fillvalue="")
    found = {at: (name, set(values)) for at, (name, values) in enumerate(zip_longest(header, cells, fillvalue=""))}
    found = {at: (name, values) for at, (name, values) in found.items() if name or any(values)}
    names = _distinct([name or f"column_{at + 1}" for at, (name, _) in found.items()])
    columns = [Column(name, values) for name, (_, values) in zip(names, found.values(), strict=True)]
    mark = classify(columns, grid.options.get("sep", ","))

    options = grid.options | _value_options(grid.reader, columns, mark)
    if grid.reader != "read_json" and (header_row != 1 or names != raw[0] or body.widest > len(names)):
        options |= {"header": None, "skiprows": header_row, "usecols": list(found), "names": names}
    spelt = "".join(f", {name}={value!r}" for name, value in options.items())
    rows = (row + [""] * (max(found) + 1 - len(row)) for row in body.first[:SAMPLE])
    return {
        **grid.about,
        "rows": body.count,
        "columns": [{"name": column.name, "type": column.type} for column in columns],
        "sample": [[_short(each.value(row[at])) for at, each in zip(found, columns, strict=True)] for row in rows],
        "read_with": f"pd.{grid.reader}({path!r}{spelt})" + ".dropna(how='all')" * body.blanks,
        "notes": list(_notes(top[:header_row], body, columns)),
    }


class TableBody:
    """The rows under the header that hold anything: the first of them, and a count of all."""

    def __init__(self, rows: Iterator[Row], kept: int) -> None:
        self.first: list[Row] = []
        self.last: Row = []
        self.count = self.widest = 0
        self.blanks = False
        for row in rows:
            if not "".join(row).strip():
                self.blanks = True
                continue
            self.count, self.last, self.widest = self.count + 1, row, max(self.widest, len(row))
            if self.count <= kept:
                self.first.append(_stripped(row))


def _stripped(row: Row) -> Row:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(top: list[Row]) -> int:
    """The number of the first row that is as wide as the table, since titles and remarks are narrower. 0 for none."""
    filled = [(number, row) for number, row in enumerate(top, 1) if row]
    widths = Counter(len(row) for _, row in filled)
    usual = max(widths, key=lambda width: (widths[width] * width, width))
    at = next(at for at, (_, row) in enumerate(filled) if len(row) >= usual)
    number, row = filled[at]
    if at and any(map(is_figure, row)):  # data, perhaps, under a header that names too few columns
        above_number, above = filled[at - 1]
        if above_number == number - 1 and len(above) > max(usual / 2, 1) and not any(map(is_figure, above)):
            return above_number
    return 0 if not at and all(map(is_figure, filter(None, row))) else number


def _distinct(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        taken[next(new for n in range(len(names)) if (new := f"{name}.{n}" if n else name) not in taken)] = None
    return list(taken)


def _value_options(reader: str, columns: list[Column], mark: str) -> Answer:
    """What pandas must be told, if it is to find the same values."""
    options: Answer = {}
    if texts := [each.name for each in columns if each.type == "text" and any(map(is_figure, each.values))]:
        options["dtype"] = dict.fromkeys(texts, "string")
    dates = {each.name: each.format for each in columns if each.format}
    if reader == "read_json":
        kinds = options.get("dtype", {}) | {name: "datetime64[us]" for name in dates if dates[name] == "ISO8601"}
        return {"dtype": kinds} if kinds else {}
    numbers = [value for each in columns if each.type in ("integer", "number") for value in each.values]
    if mark != ".":
        options["decimal"] = mark
    if any(GROUPING[mark] in value for value in numbers):
        options["thousands"] = GROUPING[mark]
    if dates:
        options |= {"parse_dates": list(dates), "date_format": dates}
    if any(each.cells & MISSING for each in columns):
        options |= {"keep_default_na": False, "na_values": {each.name: each.missing for each in columns}}
    return options


def _notes(top: list[Row], body: TableBody, columns: list[Column]) -> Iterator[str]:
    *above, header = top or [[]]
    if titles := [" ".join(filter(None, row))[:SAMPLE_CELL] for row in above if row]:
        yield f"Row {len(top)} is the header. Above it: {' / '.join(titles[:5])}"
    if not top:
        yield "No row was taken for column names. If one holds them, set header_row."
    elif any(map(is_figure, header)):
        yield f"Row {len(top)} was taken for column names, but holds numbers or dates. If it is data, set header_row=0."
    if top and any(len(row) > len(header) for row in body.first):
        yield "Some rows have more cells than the header has names; a cell may hold an unquoted separator."
    if _TOTAL.match(label := next(filter(None, _stripped(body.last)), "")):
        yield f"The last row, {label[:SAMPLE_CELL]!r}, looks like a total. It is counted; leave it out of sums."
    elif len(_stripped(body.last)) == 1 and len(columns) > 2:
        yield f"The last row holds only {label[:SAMPLE_CELL]!r}, and may be a remark. It is counted."
    if len(body.first) < body.count:
        yield f"Columns and types are from the first {len(body.first):,} rows."
    yield from (f"{column.name!r} is left as text: {column.doubt}." for column in columns if column.doubt)


def _check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise FileToolError(f"the table has {width:,} columns, over the limit of {MAX_COLUMNS:,}; use run_python")


def _short(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    return text if len(text := str(value)) <= SAMPLE_CELL else text[:SAMPLE_CELL] + "…"
