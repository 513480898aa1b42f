"""Finds the rows that hold totals. One is left out only if it both looks like a total and adds up."""

import math
import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from reachbox_guest.filetools.tables.grid import name_rows
from reachbox_guest.filetools.tables.table import Column, short

_TOTAL = re.compile(
    r"((grand|sub)[- ]?)?totals?\b.{0,40}|.{1,40} (sub)?total|sum:?|(zwischen|gesamt)?summe:?|(ins)?gesamt:?"
    r"|totale|totaal|итого:?|всего:?|[合总總小]\s*[计計][:：]?|[합총소]계",
    re.IGNORECASE,
)
_WORDS = "(?i)total|totaal|sum|gesamt|итого|всего|[计計계]"  # narrows the search, in Arrow
_MAX_TOTALS = 500
_SEARCHED_CELLS = 200_000  # in a larger table, only the last rows may be totals


def find(columns: list[Column], numbers: Any, filled: Any) -> tuple[list[int], list[str]]:
    """The places to leave out, and notes. For each place, ``numbers`` has its row and ``filled`` its count of cells."""
    if len(numbers) < 2 or not (labels := _labels(columns, len(numbers))):
        return [], []
    places, last = sorted(labels), len(numbers) - 1
    amounts = [
        each.values.to_numpy(zero_copy_only=False).astype(float)
        for each in columns
        if each.type in ("integer", "number")
    ]
    proven = [at for at in places if any(_adds_up(values, at, places) for values in amounts)]
    if places == [last]:
        called = f"The last row, {short(labels[last])!r}," if labels[last] else "The last row"
        if proven:
            return places, [f"{called} looks like a total, and is left out."]
        return [], [f"{called} looks like a total. It is counted; leave it out of sums."] if labels[last] else []
    # Within a table, Total may be a category like any other. A report's subtotals say so, or leave cells empty.
    usual, where = np.median(filled), name_rows(numbers[places].tolist())
    if proven == places and all(filled[at] < usual or _is_subtotal(labels[at]) or at == last for at in places):
        return places, [f"Totals that add up are left out, in {where}."]
    if amounts and (proven or any(len(label.split()) == 1 for label in labels.values())):
        return [], [f"{short(labels[places[0]])!r} looks like a total, in {where}. Leave such rows out of sums."]
    return [], []


def _labels(columns: list[Column], count: int) -> dict[int, str]:
    labels = {}
    start = 0 if count * len(columns) <= _SEARCHED_CELLS else max(count - 5, 0)
    for column in [each for each in columns if each.type == "text"][:3]:
        text = column.values[start:]
        found = pc.indices_nonzero(pc.match_substring_regex(text, _WORDS))[-_MAX_TOTALS:]
        for at, label in zip(found.to_pylist(), text.take(found).to_pylist(), strict=True):
            if _TOTAL.fullmatch(label):
                labels[start + at] = label
    first = columns[0]
    if count > 3 and first.type in ("text", "date") and first.values.null_count == 1 and not first.values[-1].is_valid:
        labels.setdefault(count - 1, "")  # a line of sums with no word before it
    return labels


def _is_subtotal(label: str) -> bool:
    return bool(re.search(r"sub|zwischen|小|소|. total$", label, re.IGNORECASE))


def _adds_up(values: Any, at: int, totals: list[int]) -> bool:
    """Whether a value is, to the cent, the sum of the rows since the last total, of all before it, or of all."""
    parts = np.nan_to_num(values, posinf=0, neginf=0)
    parts[totals] = 0
    since = max((each for each in totals if each < at), default=0)
    margin = min(0.011, abs(values[at]) / 1000)
    sums = parts[since:at].sum(), parts[:at].sum(), parts.sum()
    return bool(abs(values[at]) > 0) and any(math.isclose(values[at], each, abs_tol=margin) for each in sums)
