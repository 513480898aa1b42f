"""Finds the rows of a grid that name its columns, below any titles and remarks."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from reachbox_guest.filetools.tables.columns import kind_of
from reachbox_guest.filetools.tables.grid import Grid, Row
from reachbox_guest.filetools.tables.table import as_text, short

_EXAMINED_ROWS, _EXAMINED_CELLS, _MAX_LEVELS = 100, 5000, 4
_REMARK = re.compile(
    r"(page|seite|página|p\.) ?\d+\b.*|第 ?\d+ ?页.*|#\s.*"
    r"|(printed|prepared|generated|exported|created|run)( on| by)?(:| \d).*|(prepared|printed|generated) by .+"
    r"|as (of|at) .+|(source|units?|单位|制表)[:：].+",
    re.IGNORECASE,
)
_SMALL_INTEGER = re.compile("[0-9]{1,6}")
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-=:_ ]+|[^\w\s]+\w?|in \S+|[A-Z]{3}|pcs|count|years?|days?|[kmcµn]?[gmlsWVAh]|\S+/\S+"
)


@dataclass
class Header:
    names: list[str]  # for each column of the grid; empty where it has none
    rows: list[int]  # where the names stand, with any row of units
    start: int  # the first row that may be data
    figures: dict[int, str]  # what the columns that are not text hold
    notes: list[str] = field(default_factory=list)


class Top:
    """The first rows that hold anything, and what their cells look like."""

    def __init__(self, grid: Grid, start: int) -> None:
        self.grid = grid
        most = min(max(_EXAMINED_CELLS // len(grid.columns), 20), _EXAMINED_ROWS)
        self.numbers: list[int] = (np.flatnonzero(grid.filled[start:])[:most] + start).tolist()
        self.rows = grid.rows(self.numbers)
        self.kinds = [[*map(kind_of, row)] for row in self.rows]
        self.filled = grid.filled[self.numbers].tolist()
        counts = Counter(count for at, count in enumerate(self.filled) if not self.is_remark(at)) or Counter(
            self.filled
        )
        # How many cells a row of the table usually fills. One wide row amid narrow ones is a slip.
        ends = self.filled[0], self.filled[-1]
        self.width = max(counts, key=lambda n: (counts[n] * (n - 0.5) * (1 if counts[n] > 1 or n in ends else 0.5), n))
        used = sum(len(kinds) - kinds.count(None) > 1 for kinds in zip(*self.kinds, strict=True))
        self.full = min(max(self.width, used), max(self.filled))  # how many a header is expected to fill
        self.wide = [at for at, count in enumerate(self.filled) if count * 2 > self.width]
        wide = [self.kinds[at] for at in self.wide]
        self.figures: dict[int, str] = {}
        for at, kinds in enumerate(zip(*wide[len(wide) > 1 :], strict=True)):
            seen = Counter(kind for kind in kinds if kind and kind != "missing")
            usual = max(seen, key=lambda kind: (seen[kind], kind != "text"), default="text")
            if usual != "text":
                self.figures[at] = usual

    def is_data(self, at: int) -> bool:
        """Whether a row has more figures than words where the table has figures."""
        return self.figures_in(at) > sum(self.kinds[at][column] == "text" for column in self.figures)

    def figures_in(self, at: int) -> int:
        """How many of a row's cells are like their column's figures. A series of names, such as years, is not."""
        alike = [column for column, kind in self.figures.items() if self.kinds[at][column] in (kind, "missing")]
        return 0 if not alike or self._is_series(at, alike) else len(alike)

    def _is_series(self, at: int, columns: list[int]) -> bool:
        def integers(row: Row) -> list[int]:
            whole = all(_SMALL_INTEGER.fullmatch(as_text(row[column])) for column in columns)
            return [int(row[column]) for column in columns] if whole else []

        def are_years(values: list[int]) -> bool:
            return bool(values) and all(1900 <= value <= 2100 for value in values)

        values, below = integers(self.rows[at]), [*map(integers, self.rows[at + 1 : at + 4])]
        if not below or not values:
            return False
        named = any(map(self.is_words, range(at)))
        if are_years(values):
            return sum(map(are_years, below)) * 2 < len(below) and (
                not named or (len(values) > 1 and values == sorted({*values}))
            )
        # pandas numbers the columns that have no names.
        counted = values == [*range(len(self.rows[at]))] or (
            len(values) > 5 and all(b == a + 1 for a, b in pairwise(values))
        )
        return counted and not named and len(values) > 1 and not any(row and row[1] == row[0] + 1 for row in below)

    def is_remark(self, at: int) -> bool:
        cells = [cell for cell in self.rows[at] if cell is not None]
        first, last = as_text(cells[0])[:200], as_text(cells[-1])[:200]
        labelled = first.endswith((":", "：")) and (len(cells) == 1 or not last.endswith((":", "：")))
        return labelled or bool(_REMARK.fullmatch(first) or _REMARK.fullmatch(last))

    def is_words(self, at: int) -> bool:
        return self.named(at) >= self.width and {*self.kinds[at]} <= {"text", None}

    def named(self, at: int) -> int:
        """How many columns the row would name. A header may have no name for the first."""
        return int(self.filled[at] + (self.rows[at][0] is None and self.filled[at] > 1))

    def follows(self, at: int) -> bool:
        return 0 < at < len(self.rows) and self.numbers[at] == self.numbers[at - 1] + 1


def find(grid: Grid, header_row: int | None) -> Header:
    top = Top(grid, max((header_row or 0) - 1, 0))
    at = None if header_row == 0 else 0 if header_row else _names_row(top)
    if at is None:
        first = 0 if header_row == 0 else top.wide[0]
        header = Header([""] * len(grid.columns), [], top.numbers[first], top.figures)
        if header_row is None:
            header.notes = [
                f"No row was taken for column names (header_row=0), since row {header.start + 1} looks like data. "
                "If a row holds them, set header_row.",
                *_above(top, first, "the first of the table"),
            ]
        return header
    first = last = at
    while not header_row and first and last - first < _MAX_LEVELS and _are_levels(top, first - 1):
        first -= 1
    if top.follows(first) and top.filled[first - 1] > 1 and len({*map(as_text, top.rows[at])} - {""}) >= top.width:
        first = at  # those rows end a block of remarks, and the names need nothing from them
    while last + 1 < len(top.rows) and last - first < _MAX_LEVELS and _are_levels(top, last, not header_row):
        last += 1
    header = Header(_names(top, first, last), top.numbers[first : last + 1], top.numbers[last] + 1, top.figures)
    header.notes += _above(top, first, "the header")
    if last > first:
        header.notes.append(
            f"The names are joined from rows {header.rows[0] + 1} to {header.start}. To take one row, set header_row."
        )
    elif not header_row and {*top.kinds[at]} & {"number", "date"}:
        header.notes.append(
            f"Row {header.start} is the header, but holds numbers or dates. If it is data, set header_row=0."
        )
    numbered = [as_text(row[0]) for row in top.rows[last + 1 :]] == [*map(str, range(1, len(top.rows) - last))]
    if numbered and grid.uneven.get(header.start - 1) == len(grid.columns) - 1 and top.filled[-1] == len(grid.columns):
        header.names = ["", *header.names[:-1]]
        header.notes.append(
            "The header is one name short, so the first column is taken for row numbers, as R writes them."
        )
    _take_row_below(top, last + 1, header)
    return header


def _names_row(top: Top) -> int | None:
    """Of the rows above the data, the fullest. Titles and remarks are narrower, or are set apart."""
    if not top.figures:
        return _names_row_among_words(top)
    count, wide = len(top.rows), top.wide
    runs = (at for at in wide if top.is_data(at) and (at + 1 not in wide or top.is_data(at + 1)))
    data = next(runs, count)
    # A lone "Rows, 12" may pass for data, but a blank row and a full row of words follow it.
    while data < min(2, count - 2) and not top.follows(data + 1) and top.is_words(data + 1):
        data = next(runs, count)
    above = [
        at for at in range(data) if not top.is_data(at) and (at in wide or (top.filled[at] > 1 and at + 1 == data))
    ]

    def merit(at: int) -> tuple[int, ...]:
        block = top.numbers[at] - at
        plausible = top.is_words(at) or not top.figures_in(at)
        return not top.is_remark(at), at in wide, plausible, min(top.named(at), top.full), top.is_words(at), block, -at

    return max(above, key=merit, default=None)


def _names_row_among_words(top: Top) -> int:
    """Where data looks like names, only the first row that is wide enough can be taken for them."""
    for at in top.wide:
        nearly = not top.follows(at) and top.named(at) * 3 >= top.full * 2 and top.follows(at + 1)
        if (top.named(at) >= top.full or nearly) and not top.is_remark(at):
            return at
    return top.wide[0]


def _are_levels(top: Top, at: int, guess: bool = True) -> bool:
    """Whether a row and the next both hold names, as a half-year stands over Units and Sales."""
    upper, lower, number = top.rows[at], top.rows[at + 1], top.numbers[at]
    if not top.follows(at + 1) or top.is_remark(at) or (top.figures and top.is_data(at + 1) and not _has_years(lower)):
        return False
    merges = [merge for merge in top.grid.merges if merge.top <= number <= merge.bottom]
    named = [column for column, cell in enumerate(lower) if cell is not None]
    groups = [column for column, cell in enumerate(upper) if cell is not None]
    if any(merge.bottom > number for merge in merges) and any(merge.right > merge.left for merge in merges):
        return True
    if len(groups) == 1 and groups[0] <= named[0]:  # a title
        return False
    repeats = len({as_text(lower[column]) for column in named}) < len(named)
    if merges:
        return bool(top.figures or repeats) and any(len({*range(m.left, m.right + 1)} & {*named}) > 1 for m in merges)
    complete = {*named[1:]} <= {*groups} and len({as_text(upper[column]) for column in groups}) == len(groups)
    if not guess or not top.figures or complete:
        return False
    pairs = [*zip(_spread(upper, lower), map(as_text, lower), strict=True)]
    distinct = len({pair for pair in pairs if any(pair)}) == sum(map(any, pairs))
    grouped = len({as_text(upper[column]) for column in groups}) < len(groups)
    interlocks = bool({*groups} - {*named} and {*named} - {*groups}) and len(named) > 1
    return distinct and (repeats or grouped or interlocks)


def _has_years(row: Row) -> bool:
    numbers = [as_text(cell) for cell in row if kind_of(cell) == "number"]
    return len({*numbers}) < len(numbers) and all(re.fullmatch(r"(19|20)\d\d", each) for each in numbers)


def _spread(upper: Row, lower: Row) -> list[str]:
    """Where cells cannot be merged, a group's name stands over its first column only."""
    names: list[str] = []
    for at, (cell, below) in enumerate(zip(upper, lower, strict=True)):
        continues = cell is None and below is not None and at and lower[at - 1] is not None
        names.append(names[-1] if continues else as_text(cell))
    return names


def _names(top: Top, first: int, last: int) -> list[str]:
    levels = []
    for at in range(first, last + 1):
        number, row = top.numbers[at], [*top.rows[at]]
        merges = [merge for merge in top.grid.merges if merge.top <= number <= merge.bottom and merge.left < len(row)]
        for merge in merges:
            for column in range(merge.left, min(merge.right + 1, len(row))):
                if merge.top == number or at == first:
                    row[column] = top.grid.columns[merge.left][merge.top]
        levels.append(_spread(row, top.rows[at + 1]) if at < last and not merges else [*map(as_text, row)])
    return [" ".join(dict.fromkeys(filter(None, parts))) for parts in zip(*levels, strict=True)]


def _take_row_below(top: Top, at: int, header: Header) -> None:
    """Under the names may stand their units, or, as pandas writes it, the name of the first column."""
    if at + 1 >= len(top.rows) or not top.figures or not top.is_data(at + 1):
        return
    cells = {column: as_text(cell) for column, cell in enumerate(top.rows[at]) if cell is not None}
    if top.is_data(at) and any(cell.strip("-") for cell in cells.values()):  # a dash may stand for no unit
        return
    over_figures = [cell for column, cell in cells.items() if column in top.figures]
    if len(header.rows) > 1 and not over_figures and max(cells) < min(top.figures):
        header.names = [cells.get(column, name) for column, name in enumerate(header.names)]
    elif over_figures and (len(over_figures) > 1 or all(map(_UNIT.fullmatch, cells.values()))):
        elsewhere = [cell for column, cell in cells.items() if column not in top.figures]
        if {*top.kinds[at]} & {"number", "date"} or not all(cell[0] in "([-=:_" for cell in elsewhere):
            return
        units = ", ".join(f"{short(header.names[column], 30)}: {short(cell, 20)}" for column, cell in cells.items())
        header.notes.append(f"Row {top.numbers[at] + 1} looks like units, and is left out: {short(units, 400)}")
    else:
        return
    header.rows.append(top.numbers[at])
    header.start = top.numbers[at] + 1


def _above(top: Top, at: int, what: str) -> list[str]:
    titles = " / ".join(short(" ".join(filter(None, map(as_text, row)))) for row in top.rows[: min(at, 5)])
    more = f" / and {at - 5} more rows. If they are a table, set header_row." if at > 5 else ""
    return [f"Row {top.numbers[at] + 1} is {what}. Above it: {titles}{more}"] if at else []
