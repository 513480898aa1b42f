"""Reads one sheet of a workbook into a grid, with python-calamine."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, CellError, PasswordError, SheetTypeEnum, SheetVisibleEnum

from reachbox_guest.filetools import Answer, FileToolError
from reachbox_guest.filetools.tables import sheet_xml
from reachbox_guest.filetools.tables.grid import Grid, Merge, objects, present
from reachbox_guest.filetools.tables.table import check_width, damaged, short

# calamine holds a whole sheet. These sizes, unpacked, fit in the default limits of memory and time.
MAX_SHEET, MAX_STRINGS, MAX_CELLS = 160 << 20, 80 << 20, 6_000_000
_BATCH = 5000
_UNREAD = re.compile("pivotcache|calcchain|/media/|/model/", re.IGNORECASE)
_DURATION = re.compile(r"(-?)PT(\d{1,9})H(\d\d?)M(\d\d?(?:\.\d+)?)S")
_STREAM = "read it in run_python, a row at a time, with openpyxl's read_only=True, or save it as CSV"


def read(data: bytes, path: str, sheet: str | None, glance: bool) -> tuple[Grid, Answer, list[str]]:
    """The grid, the reply's fields on sheets, and notes."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data)) if data.startswith(b"PK") else None
        return Workbook(data, archive, path, glance).choose(sheet)
    except PasswordError:
        raise FileToolError(f"{path!r} has a password; ask for a copy without one") from None
    except (CalamineError, *sheet_xml.ERRORS) as error:
        if "Cell limit" in str(error):
            raise FileToolError(f"{path!r} has cells too far apart to hold as one table; {_STREAM}") from None
        raise damaged(path, error) from None


class Workbook:
    def __init__(self, data: bytes, archive: zipfile.ZipFile | None, path: str, limited: bool) -> None:
        self._archive, self._path, self._limited = archive, path, limited
        self._parts = sheet_xml.sheet_parts(archive) if archive else {}
        self._ods = bool(archive and sheet_xml.is_ods(archive))
        for part in archive.infolist() if archive else ():
            if part.filename not in self._parts.values() and not _UNREAD.search(part.filename):
                most = MAX_STRINGS if "strings" in part.filename.lower() else MAX_SHEET
                self._check(part.file_size, most, "bytes unpacked")
        try:
            self._book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        except CalamineError:
            if not archive or sum(part.file_size for part in archive.infolist()) > MAX_STRINGS:
                raise
            self._book = CalamineWorkbook.from_filelike(_repacked(archive))

    def choose(self, wanted: str | None) -> tuple[Grid, Answer, list[str]]:
        sheets = [sheet for sheet in self._book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        hidden = [sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible]
        shown = [sheet.name for sheet in sheets if sheet.name not in hidden]
        notes = [f"Hidden sheets: {_listed(hidden)}."] if hidden else []
        if wanted is None:
            name, grid, passed = self._first_table(shown, hidden)
            if passed:
                notes.append(f"Sheet {name!r} is the first with a table. To read {_listed(passed)}, set sheet.")
        else:
            names = shown + hidden
            alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
            if not alike:
                raise FileToolError(f"{self._path!r} has no sheet {wanted!r}; it has {_listed(names, 100)}")
            name = wanted if wanted in alike else alike[0]
            grid = self._grid(name)
        if self._archive and self._ods:
            grid.merges = sheet_xml.ods_merges(self._archive, name)
        notes += self._without_results(name, grid)
        # A new grid, since the old one has counted its cells.
        return Grid(grid.columns, grid.merges), {"sheet": name, "sheets": shown + hidden}, notes

    def _first_table(self, shown: list[str], hidden: list[str]) -> tuple[str, Grid, list[str]]:
        """The first sheet with two rows of two cells, or failing that the longest; and the others that were passed."""
        passed: dict[str, Grid] = {}
        for name in shown + hidden:
            if name in hidden and passed:
                break
            grid = self._grid(name)
            if np.count_nonzero(grid.filled > 1) > 1 or np.count_nonzero(grid.filled) > 30:
                return name, grid, [*passed]
            if grid.filled.any():
                passed[name] = grid
        if not passed:
            raise FileToolError(f"{self._path!r} is empty")
        return *next(iter(passed.items())), []

    def _grid(self, name: str) -> Grid:
        if self._archive and name in self._parts:
            self._check(self._archive.getinfo(self._parts[name]).file_size, MAX_SHEET, "bytes unpacked")
        sheet = self._book.get_sheet_by_name(name, load_merged_cells=not self._ods)
        if not (sheet.start and sheet.end):
            return Grid([])
        self._check((height := sheet.end[0] + 1) * (sheet.end[1] + 1), MAX_CELLS, "cells")
        columns: list[list[Any]] = [[] for _ in range(sheet.width)]
        rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True)
        while batch := [*islice(rows, _BATCH)]:
            for column, cells in zip(columns, zip(*batch, strict=True), strict=True):
                column += _plain(cells, self._ods)
        grid = Grid([objects([None] * height) for _ in range(sheet.start[1])])
        while columns:
            grid.columns.append(objects(columns.pop(0)))
        check_width(sum(present(cells).any() for cells in grid.columns))
        grid.merges = [] if self._ods else [Merge(*start, *end) for start, end in sheet.merged_cell_ranges]
        return grid

    def _without_results(self, name: str, grid: Grid) -> Iterator[str]:
        """A program that writes formulas does not work them out. It stores nothing for each, or else 0."""
        if not self._archive or not self._parts.get(name, "").endswith(".xml"):
            return
        found = sheet_xml.uncalculated(self._archive, self._parts[name])
        for cells, (rows, _) in ((grid.columns[at], each) for at, each in found.items() if at < len(grid.columns)):
            cells[[row for row in rows if row < len(cells)]] = None
        if found:
            count = sum(len(rows) for rows, _ in found.values())
            examples = "; ".join(short(example) for _, example in islice(found.values(), 8))
            yield (
                f"Formulas with no stored result are missing values ({count:,} in all). Work them out in pandas, or "
                f"have the file saved by a spreadsheet program. The first of each column: {examples}"
            )

    def _check(self, size: int, most: int, unit: str) -> None:
        if self._limited and size > most:
            raise FileToolError(f"{self._path!r} has a part of {size:,} {unit}, over the limit of {most:,}; {_STREAM}")


def _repacked(archive: zipfile.ZipFile) -> io.BytesIO:
    """calamine refuses an archive with small flaws, such as two different times for one member. Excel does not."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, archive.read(name))
    packed.seek(0)
    return packed


def _plain(cells: Any, ods: bool) -> Any:
    """An error becomes its text, such as #DIV/0!, as in a CSV export."""
    if {str, CellError}.isdisjoint(map(type, cells)):
        return cells
    if ods:
        cells = [_duration(cell) if type(cell) is str else cell for cell in cells]
    return [(c.strip() or None) if type(c) is str else c.value if type(c) is CellError else c for c in cells]


def _duration(text: str) -> str | datetime.timedelta:
    """From an .ods, calamine gives one of a day or more as it is stored."""
    if found := _DURATION.fullmatch(text):
        hours, minutes, seconds = (float(found[1] + part) for part in found.groups()[1:])
        return datetime.timedelta(hours=hours, minutes=minutes, seconds=seconds)
    return text


def _listed(names: list[str], most: int = 10) -> str:
    return ", ".join(map(repr, names[:most])) + ", …" * (len(names) > most)
