"""Decides which rows under a header are the table's own: not blank, a total, a footnote or another table."""

import datetime
import re
from itertools import pairwise
from typing import Any

import numpy as np

from reachbox_guest.filetools.tables import totals
from reachbox_guest.filetools.tables.columns import kind_of, typed
from reachbox_guest.filetools.tables.grid import Grid, Row, equal, name_rows, pick, present
from reachbox_guest.filetools.tables.headers import Header
from reachbox_guest.filetools.tables.table import Column, as_text, short

_FOOTNOTE = re.compile(
    r"(sources?|notes?|quelle|page|generated|printed|exported|end of)\b|(grand )?totals?$"
    r"|[*#©†`(注]|备注|数据来源|\d(?: -|[.)]) ",
    re.IGNORECASE,
)
_MAX_FOOTER, _MAX_BREAKS = 30, 200


class TableBody:
    def __init__(self, grid: Grid, header: Header, whole: bool) -> None:
        self._grid, self._header = grid, header
        self.notes: list[str] = []
        self.numbers: Any = np.flatnonzero(grid.filled[header.start :]) + header.start
        if not whole:
            self.numbers = self.numbers[:-1]  # which may be cut short
        self._drop_repeated_headers()
        self._stop_at_another_table()
        if whole:
            self._drop_footnotes()

    def columns(self, separator: str) -> list[Column]:
        self._fill_merges()
        grid, names = self._grid, self._header.names
        used = [at for at, cells in enumerate(grid.columns) if names[at] or present(cells)[self.numbers].any()]
        self._note_shape(used)
        places = dict(zip(distinct([names[at] or f"column_{at + 1}" for at in used]), used, strict=True))

        def read() -> list[Column]:
            return typed({name: pick(grid.columns[at], self.numbers) for name, at in places.items()}, separator)

        columns = read()
        dropped, notes = totals.find(columns, self.numbers, pick(grid.filled, self.numbers))
        self.notes += notes
        if dropped:
            self._drop(self.numbers[dropped])
            columns = read()  # without the word Total, a column may prove to be dates
        self.notes += _outline_notes(columns)
        return columns

    def _drop(self, numbers: Any) -> None:
        self.numbers = np.delete(self.numbers, np.searchsorted(self.numbers, numbers))

    def _drop_repeated_headers(self) -> None:
        """As where files were joined, or a report has pages."""
        repeats: list[int] = []
        for number in self._header.rows if len(self._grid.columns) > 1 else ():
            [row] = self._grid.rows([number])
            at = next(at for at, cell in enumerate(row) if cell is not None)
            found = np.flatnonzero(equal(self._grid.columns[at], row[at]))
            found = found[found >= self._header.start]
            found = found[self._grid.filled[found - 1] > 0].tolist()  # after a blank row, it begins another table
            repeats += [each for each, other in zip(found, self._grid.rows(found), strict=True) if other == row]
        if repeats:
            self._drop(repeats)
            self.notes.append(f"The header comes again, and is left out, in {name_rows(sorted(repeats))}.")

    def _stop_at_another_table(self) -> None:
        numbers, figures = self.numbers, self._header.figures
        if not len(numbers) or numbers[-1] - numbers[0] + 1 == len(numbers):
            return
        for at in (np.flatnonzero(self._grid.filled[numbers[1:] - 1] == 0)[:_MAX_BREAKS] + 1).tolist():
            titles = next((n for n, count in enumerate(self._grid.filled[numbers[at : at + 4]]) if count > 1), None)
            if titles is None or at + titles + 1 >= len(numbers):
                continue
            if self._is_header(*self._grid.rows(numbers[at + titles : at + titles + 2])):
                number = numbers[at + titles] + 1
                self.notes.append(
                    f"Another table starts at row {number}, and is left out. To read it, set header_row={number}."
                )
                self.numbers = numbers[:at]
                return
        if not figures and (gaps := np.flatnonzero(np.diff(numbers) > 1)).size < 4 and gaps.size:
            rows = name_rows(numbers[gaps + 1].tolist())
            self.notes.append(f"A blank row stands before {rows}. If another table starts there, set header_row.")

    def _is_header(self, row: Row, below: Row) -> bool:
        """Whether a row has words over figures, or starts as this table's header does."""
        words = [column for column, cell in enumerate(row) if kind_of(cell) == "text"]
        if words and row[words[0]] == self._header.names[words[0]]:
            return True
        return len(words) + row.count(None) == len(row) and any(
            column in self._header.figures or kind_of(below[column]) not in ("text", "missing", None)
            for column in words
        )

    def _drop_footnotes(self) -> None:
        """Rows of a few words at the end, if a gap, their wording or their place sets them apart from data."""
        filled, figures = self._grid.filled, self._header.figures
        last = self.numbers[1:][-_MAX_FOOTER:].tolist()
        width = max(filled[self._header.rows + self.numbers[:_MAX_FOOTER].tolist()], default=0)
        words: dict[int, dict[int, str]] = {}
        for number, row in reversed([*zip(last, self._grid.rows(last), strict=True)]):
            cells = {at: cell for at, cell in enumerate(row) if cell is not None}
            if len(cells) * 2 > width or any(kind_of(cell) != "text" for cell in cells.values()):
                break
            words = {number: cells} | words
        if not words:
            return
        # Where other rows are as bare, these may well be data too.
        unlike = filled[self.numbers[: -len(words)]].min() > max(map(len, words.values()))
        misplaced = [number for number, cells in words.items() if figures.keys() & cells.keys()]
        for at, (number, cells) in enumerate(words.items()):
            label, apart = " ".join(cells.values()), not filled[number - 1]
            marked = _FOOTNOTE.match(label) and (apart or unlike)
            sentence = apart and " " in label and (unlike or len(cells) == 1)
            if marked or sentence or (unlike and misplaced and all(filled[number : misplaced[0]])):
                self._drop(dropped := [*words][at:])
                self.notes.append(f"What stands under the table is left out, in {name_rows(dropped)}: {short(label)!r}")
                return
        if unlike and len(cells) == 1 and width > 2:
            self.notes.append(f"The last row holds only {short(label)!r}, and may be a remark. It is counted.")

    def _fill_merges(self) -> None:
        """A label that is merged down its rows belongs to each. An amount does not, or sums would count it again."""
        grid, header = self._grid, self._header
        amounts: dict[str, None] = {}
        first = next((at for at, name in enumerate(header.names) if name), 0)
        for top, left, bottom, _ in grid.merges:
            if bottom > top >= header.start and left < len(grid.columns) and top < len(grid.filled):
                cells, name = grid.columns[left], header.names[left]
                if _is_label(cells[top], name, left == first):
                    cells[top : bottom + 1] = cells[top]
                elif cells[top] is not None:
                    amounts[name] = None
        for name in amounts:
            self.notes.append(f"{name!r} has numbers merged down several rows. Each is kept once, in its first row.")

    def _note_shape(self, used: list[int]) -> None:
        grid, names = self._grid, self._header.names
        named = [at for at in used if names[at]]
        if not named or not len(self.numbers):
            return
        if used[-1] > named[-1]:
            beyond = self.numbers[present(grid.columns[next(at for at in used if at > named[-1])])[self.numbers]]
            note = f"There are more cells than the header has names in {name_rows(beyond.tolist())}."
            if grid.uneven:
                shifted = len(beyond) == len(self.numbers)
                note += " The names may belong further right." if shifted else " A cell may hold an unquoted separator."
            self.notes.append(note)
        elif grid.uneven:
            lengths = grid.uneven.items()
            short_rows = np.array([row for row, length in lengths if length <= named[-1]], int)
            if cut := short_rows[np.isin(short_rows, self.numbers, kind="table")].tolist():
                self.notes.append(
                    f"There are fewer cells than the header has names in {name_rows(cut)}; the last are missing."
                )
        for before, after in pairwise(used):
            if after > before + 1 and names[after] and used[0] < before and after < used[-1]:
                self.notes.append(f"An empty column stands before {names[after]!r}. Two tables may be side by side.")
                break


def distinct(names: list[str]) -> list[str]:
    """A repeated name gets a number, as in pandas."""
    taken: dict[str, None] = {}
    given = {*names}
    for name in names:
        new, count = name, 0
        while new in taken or (count and new in given):
            new = f"{name}.{(count := count + 1)}"
        taken[new] = None
    return [*taken]


def _outline_notes(columns: list[Column]) -> list[str]:
    """A pivot table, or merged cells saved as CSV, gives a label only in the first of its rows."""
    labels = columns[0].values
    if len(columns) < 2 or columns[0].type != "text" or labels.null_count * 3 < len(labels) or not labels[0].is_valid:
        return []
    given = labels.drop_null()
    if any(before == after for before, after in pairwise(given[:100].to_pylist())):
        return []
    return [f"{columns[0].name!r} may give each label only once. If it holds for the empty cells below, use ffill()."]


def _is_label(cell: Any, name: str, leads: bool) -> bool:
    if kind_of(cell) != "number":
        return isinstance(cell, str | bool | datetime.date | datetime.time)
    keyed = re.search(r"(\b|_)(id|no|nr|number|code|year|quarter|month|week)\b|#|[号年月]", name, re.IGNORECASE)
    return bool(leads or keyed) and as_text(cell).isdecimal()
