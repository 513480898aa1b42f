"""The cells of a sheet or a CSV file, before anything is known of headers or types. Rows count from 0 here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Row = list[Any]  # None is an empty cell
Cells = Any  # a column: an Arrow array of text, or a NumPy array of Python's values

NO_TEXT = pa.scalar(None, pa.string())


class Merge(NamedTuple):
    """A range of merged cells, with both ends in it. Only its first cell holds a value."""

    top: int
    left: int
    bottom: int
    right: int


@dataclass
class Grid:
    columns: list[Cells]
    merges: list[Merge] = field(default_factory=list)
    uneven: dict[int, int] = field(default_factory=dict)  # in CSV, the rows of an unusual length, with that length

    @cached_property
    def filled(self) -> Any:
        """For each row, how many of its cells hold something."""
        counts = np.zeros(len(self.columns[0]) if self.columns else 0, np.int16)
        for cells in self.columns:
            counts += present(cells)
        return counts

    def rows(self, numbers: Sequence[int]) -> list[Row]:
        """``numbers`` must ascend."""
        return [*map(list, zip(*(pick(cells, numbers).tolist() for cells in self.columns), strict=True))]


def present(cells: Cells) -> Any:
    if isinstance(cells, np.ndarray):
        return np.not_equal(cells, np.array(None))
    return np.asarray(cells.is_valid()) if cells.null_count else np.ones(len(cells), bool)


def equal(cells: Cells, value: Any) -> Any:
    return cells == value if isinstance(cells, np.ndarray) else np.asarray(pc.equal(cells, value).fill_null(False))


def pick(cells: Cells, numbers: Sequence[int]) -> Cells:
    first, end = (int(numbers[0]), int(numbers[-1]) + 1) if len(numbers) else (0, 0)
    picked = cells[first:end]
    if end - first != len(numbers):
        picked = picked.take(np.asarray(numbers) - first)
    return picked.combine_chunks() if isinstance(picked, pa.ChunkedArray) else picked


def objects(values: Sequence[Any]) -> Cells:
    return np.fromiter(values, object, len(values))


def held_bytes(text: Cells) -> bytes:
    """All of a column's text, and perhaps more. To find that a byte is not in it is quicker than to test each cell."""
    return bytes(text.buffers()[2] or b"")


def trimmed(text: Cells) -> Cells:
    """Without the spaces around each cell, and with no empty text."""
    text = pc.utf8_trim_whitespace(text)
    empty = pc.equal(text, pa.scalar("", pa.string()))
    return pc.if_else(empty, NO_TEXT, text) if pc.any(empty).as_py() else text


def first_match(text: Cells, pattern: str, matches: bool = True) -> str | None:
    """The first cell that matches a regular expression, or the first that does not."""
    at = pc.index(pc.match_substring_regex(text, pattern), matches).as_py()
    return None if at < 0 else str(text[at].as_py())


def name_rows(numbers: list[int]) -> str:
    """For a note, in which rows count from 1."""
    shown = ", ".join(str(number + 1) for number in numbers[:5])
    return f"row{'s' * (len(numbers) > 1)} {shown}" + f" and {len(numbers) - 5:,} more" * (len(numbers) > 5)
