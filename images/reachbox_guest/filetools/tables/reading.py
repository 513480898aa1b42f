"""Reads a file as a table. It goes by what the file holds, not by its suffix."""

import codecs
import gc
import os
import re
from itertools import zip_longest

from reachbox_guest.filetools import NAME_IT, FileToolError, charsets, formats
from reachbox_guest.filetools.tables import delimited, headers, records, sources
from reachbox_guest.filetools.tables.body import TableBody
from reachbox_guest.filetools.tables.columns import typed
from reachbox_guest.filetools.tables.grid import Grid, objects
from reachbox_guest.filetools.tables.table import Table, check_width

_MARKUP = re.compile(rb"\s*<(!doctype|html|table|\?xml|meta)", re.IGNORECASE)


def read(
    path: str | os.PathLike[str],
    sheet: str | None = None,
    header_row: int | None = None,
    encoding: str | None = None,
    glance: bool = False,
) -> Table:
    """With ``glance``, it keeps within the default limits, and so may read only the start of a large file."""
    collecting = gc.isenabled()
    gc.disable()  # it would walk the cells again and again as they pile up
    try:
        return _read(os.fspath(path), sheet, header_row, encoding, glance)
    finally:
        if collecting:
            gc.enable()


def _read(path: str, sheet: str | None, header_row: int | None, encoding: str | None, glance: bool) -> Table:
    if (kind := formats.kind_of(path)) in (*formats.DOCUMENTS, formats.IMAGE):
        tables = " In run_python, pdfplumber finds its tables." * (kind == formats.PDF)
        raise FileToolError(f"{path!r} is {kind}; use read_file.{tables}")
    if sources.is_parquet(path):
        from reachbox_guest.filetools.tables import parquet  # slow to import

        return parquet.read(path, glance)
    source = sources.load(path, glance)
    if not source.data.startswith(sources.WORKBOOKS):
        marked = source.data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # text, whatever its suffix
        if kind != formats.TEXT and not (source.unpacked or marked):
            raise formats.unreadable(path, kind)
        return _from_text(source, path, header_row, encoding)
    if not source.whole:
        raise FileToolError(f"{path!r} is a workbook of over {sources.MAX_BYTES >> 20} MiB; read it in run_python")
    from reachbox_guest.filetools.tables import workbooks  # a user's own requirements may lack calamine

    grid, about, notes = workbooks.read(source.data, path, sheet, glance)
    table = _from_grid(grid, f"sheet {about['sheet']!r} of {path!r}", header_row, ";")
    table.about, table.notes = about, notes + table.notes
    table.reader, table.options = "read_excel", {"sheet_name": about["sheet"], "engine": "calamine"} | table.options
    return table


def _from_text(source: sources.Source, path: str, header_row: int | None, named: str | None) -> Table:
    encoding = charsets.encoding_of_bytes(source.data, path, named, source.whole)
    taken, data = len(source.data), _as_utf8(source, encoding, path, named)
    if _MARKUP.match(data):
        raise FileToolError(
            f"{path!r} is HTML or XML, whatever its name; use pd.read_html or pd.read_xml in run_python"
        )
    if records.is_json(data):
        table = _from_json(data, path, header_row, source.whole)
    else:
        grid, separator = delimited.read(data.removesuffix(b"\x1a"), path, source.whole)
        del data
        table = _from_grid(grid, repr(path), header_row, separator, source.whole)
        options = {} if separator == "," else {"sep": separator.replace(" ", r"\s+")}
        table.reader, table.options = "read_csv", options | table.options
        if len(table.columns) == 1 and re.search(r"\S( +\S+){2}", table.columns[0].name):
            table.notes.append(r"No separator was found. If spaces part the columns, use pd.read_csv with sep=r'\s+'.")
    if encoding != "utf-8":
        table.about["encoding"] = table.options["encoding"] = encoding
    table.notes[:0] = [] if named else formats.guess_note(encoding)
    if not source.whole:
        count, table.rows = table.rows or 0, None
        if source.size:
            table.about["estimated_rows"] = int(float(f"{count * source.size / taken:.2g}"))
        table.notes.insert(
            0,
            f"The file is large, so only its first {count:,} rows were read. The rest are not counted, and may change "
            "a column's type. If read_with runs out of memory, query the file with duckdb, which streams it.",
        )
    return table


def _as_utf8(source: sources.Source, encoding: str, path: str, named: str | None) -> bytes:
    data, source.data = source.data, b""  # so that only one copy is held
    if not named and source.whole and encoding == "utf-8":  # which it has been seen to be
        return data
    try:
        return codecs.getincrementaldecoder(encoding)().decode(data, source.whole).removeprefix("\ufeff").encode()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise FileToolError(f"line {line} of {path!r} is not in {encoding}; {NAME_IT}") from None


def _from_json(data: bytes, path: str, header_row: int | None, whole: bool) -> Table:
    try:
        found, lines, notes = records.read(data, path, whole)
    except (RecursionError, ValueError) as error:
        raise FileToolError(f"{path!r} cannot be read as JSON: {str(error)[:200]}") from None
    if isinstance(found, list):
        check_width(max(map(len, found)))
        table = _from_grid(Grid([*map(objects, zip_longest(*found))]), repr(path), header_row, "")
        table.notes[:0] = notes
        return table
    if not found:
        raise FileToolError(f"{path!r} is empty")
    columns = typed({name.encode(errors="replace").decode(): values for name, values in found.items()}, "")
    notes += [note for column in columns for note in column.notes]
    return Table(columns, len(columns[0].values), notes, reader="read_json", options={"lines": True} if lines else {})


def _from_grid(grid: Grid, what: str, header_row: int | None, separator: str, whole: bool = True) -> Table:
    if not grid.filled.any():
        raise FileToolError(f"{what} is empty")
    if header_row and not grid.filled[header_row - 1 : header_row].any():
        raise FileToolError(f"{what} has no row {header_row}, or it is empty; header_row counts from 1")
    header = headers.find(grid, header_row)
    body = TableBody(grid, header, whole)
    columns = body.columns(separator)
    notes = header.notes + body.notes + [note for column in columns for note in column.notes]
    skipped = header.rows[0] if header.rows else 0
    return Table(columns, len(body.numbers), notes, options={"skiprows": skipped} if skipped else {})
