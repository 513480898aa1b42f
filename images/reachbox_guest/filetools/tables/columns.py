"""Works out what each column holds, from all of its cells. What could mean two things stays text, with a note."""

import datetime
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reachbox_guest.filetools.tables import dates, numerals
from reachbox_guest.filetools.tables.grid import NO_TEXT, Cells, first_match, held_bytes, trimmed
from reachbox_guest.filetools.tables.table import Column, as_text, short

ERRORS = frozenset({"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"})
# Among numbers or dates these mean that there is no value. In text, NA may well be North America.
MISSING = ERRORS | {"N/A", "n/a", "NA", "n.a.", "null", "NULL", "None", "NaN", "nan", "NaT", "<NA>", "\\N"}
MISSING |= {"-", "--", "–", "—", ".", "..", "...", "?"}
_MISSING = pa.array(sorted(MISSING), pa.string())
_PROBE = 30
_KINDS = {
    bool: "boolean",
    int: "number",
    float: "number",
    datetime.date: "date",
    datetime.datetime: "date",
    datetime.time: "time",
    datetime.timedelta: "duration",
    dict: "nested",
    list: "nested",
}
_DATED_NAME = re.compile(r"date|datum|fecha|日期|_at$|timestamp", re.IGNORECASE)
_SERIAL = "unit='D', origin='1899-12-30'"
_DATES_AS_NUMBERS = (
    (1e4, 8e4, _SERIAL),
    (19e6, 21e6, "format='%Y%m%d'"),
    (1e8, 5e9, "unit='s'"),
    (1e11, 5e12, "unit='ms'"),
)
_RECENT_DAYS = 40_000, 49_000, _SERIAL  # 2009 to 2034, which is narrow enough to mention under any name
# A number with a unit, or in odd digits.
_MEASURE = re.compile(r"[-+(<>~]?\W?(?!0\d)\d[\d\s,']*+([.．]\d+)?\s?[^\W\d]{0,3}\W?")
_COMBINING = "[\u0300-\u036f\u1160-\u11ff\u3099\u309a]"


@dataclass
class Candidates:
    """A column, read in each way that fits it: by decimal mark, or by the order of a date's parts."""

    name: str
    cells: Cells
    readings: dict[str, Column] = field(default_factory=dict)
    example: str = ""
    doubt: str = ""


def kind_of(cell: Any) -> str | None:
    """What one cell looks like. None if it is empty."""
    if not isinstance(cell, str):
        return _KINDS.get(type(cell))
    if cell in MISSING:
        return "missing"
    if numerals.is_number(cell):
        return "number"
    return "date" if dates.DATE.fullmatch(cell) else "boolean" if cell.lower() in ("true", "false") else "text"


def typed(columns: dict[str, Cells], separator: str) -> list[Column]:
    """``separator`` is evidence of the decimal mark. What one column shows of marks and dates holds for the others."""
    found = [_candidates(name, cells) for name, cells in columns.items()]
    shown = {way for each in found if len(each.readings) == 1 and each.example for way in each.readings}
    return [_chosen(each, shown, separator) for each in found]


def _candidates(name: str, cells: Cells) -> Candidates:
    if isinstance(cells, pa.Array):
        return _from_text(name, cells)
    values = cells.tolist() if isinstance(cells, np.ndarray) else cells
    types = {*map(type, values)} - {type(None)}
    kinds = {_KINDS[each] for each in types - {str}}
    if not kinds:
        return _from_text(name, _text(values))
    if "nested" in kinds:
        note = f"{name!r} holds JSON objects or lists. pd.json_normalize and explode spread them out."
        return Candidates(name, cells, {"": Column(name, "nested", values, [note])})
    if kinds == {"time", "duration"}:  # a duration of under a day, in a cell that is formatted as a time
        midnight = datetime.datetime.min
        values = [datetime.datetime.combine(midnight, v) - midnight if type(v) is datetime.time else v for v in values]
        kinds = {"duration"}
    own = [None if type(value) is str else value for value in values] if str in types else values
    stored = _stored(name, own, kinds.pop(), types) if len(kinds) == 1 else None
    if stored and stored.type == "number" and isinstance(cells, np.ndarray):
        _make_whole(stored)
    if stored and str not in types:
        return Candidates(name, cells, {"": stored})
    if stored:
        rest = _from_text(name, _text([value if type(value) is str else None for value in values]), stored)
        if rest.readings:
            return Candidates(name, cells, rest.readings, rest.example)
    return Candidates(name, cells, doubt=_mixture(values))


def _mixture(values: list[Any]) -> str:
    """Nothing is odd about a few numbers among words, or about integers that are too long for 64 bits."""
    kinds = [*map(kind_of, values)]
    counts = Counter(kind for kind in kinds if kind not in (None, "missing"))
    if len(counts) == 1:
        texts = [value for value in values if type(value) is str and value not in MISSING]
        return f"no one format or unit fits {short(texts[0], 40)!r} and the rest" if texts else ""
    rarest, *_, usual = sorted(counts, key=lambda kind: (counts[kind], kind != "text"))
    odd = short(as_text(values[kinds.index(rarest)]), 40)
    return "" if usual == "text" else f"it looks like {usual}s, but holds {odd!r}"


def _text(values: list[Any]) -> Cells:
    try:
        return trimmed(pa.array(values, pa.string()))
    except UnicodeError:  # JSON can spell half of a character
        return _text([value and value.encode(errors="replace").decode() for value in values])


def _stored(name: str, values: list[Any], kind: str, types: set[type]) -> Column | None:
    """Values that the file itself gives a type."""
    if kind == "date":
        if datetime.datetime not in types:
            return Column(name, kind, pa.array(values, pa.date32()).cast(dates.STAMP))
        moments = [datetime.datetime(v.year, v.month, v.day) if type(v) is datetime.date else v for v in values]
        return dates.column_of(name, pa.array(moments, dates.STAMP), {})
    if kind != "number":
        return Column(name, kind, pa.array(values))
    try:
        numbers = pa.array(values, pa.float64() if float in types else pa.int64(), from_pandas=True)
    except (OverflowError, pa.ArrowInvalid):
        return None
    return Column(name, "number" if float in types else "integer", numbers)


def _make_whole(column: Column) -> None:
    """A workbook keeps every number as a float, and so only its first 15 digits or so."""
    if not pc.floor(column.values).equals(column.values):
        return
    if (pc.max(pc.abs(column.values)).as_py() or 0) < 2**53:
        column.values, column.type = column.values.cast(pa.int64()), "integer"
    else:
        column.notes.append(
            f"{column.name!r} has numbers too long for a workbook. If they are ids, their ends are lost."
        )


def _from_text(name: str, cells: Cells, stored: Column | None = None) -> Candidates:
    """``stored`` is the rest of a column in which only some cells are text."""
    found = Candidates(name, cells)
    probe = _probe(cells)
    kinds = [*map(kind_of, probe)]
    if "missing" not in kinds and kinds.count("text") * 2 > len(probe):
        if all(_MEASURE.fullmatch(cell) for cell in probe):
            found.doubt = f"it looks like numbers, but holds {short(probe[kinds.index('text')], 40)!r}"
        return found
    text, words, notes = cells, [], []
    if not held_bytes(cells).isdigit() and pc.any(absent := pc.is_in(cells, _MISSING)).as_py():
        text = pc.if_else(absent, NO_TEXT, cells)
        probe, words = _probe(text), cells.filter(absent).unique().to_pylist()
        if odd := [word for word in words if word in ERRORS or not word.strip("-–—.?")]:
            notes.append(_missing_note(name, odd))
        kinds = [*map(kind_of, probe)]
    usual = max({*kinds}, key=lambda kind: (kinds.count(kind), kind != "text", kind), default=None)
    readings: dict[str, Column] | None = {}
    if not probe:
        readings = {"": stored} if stored else {}
    elif usual == "number":
        readings = numerals.readings(name, text, probe)
    elif usual == "date":
        readings = dates.readings(name, text, probe)
    elif usual == "boolean" and {cell.lower() for cell in text.unique().drop_null().to_pylist()} <= {"true", "false"}:
        readings = {"": Column(name, "boolean", text.cast(pa.bool_()))}
    if readings is None or usual == "text":
        if readings is None and any("." in cell for cell in probe):
            found.doubt = "it looks like numbers, but some have leading zeros or too many digits, as codes do"
        return found
    if stored and probe:
        readings = {way: whole for way, column in readings.items() if (whole := _joined(stored, column))}
    for column in {id(column): column for column in readings.values()}.values():
        column.notes += notes
        column.spelling["na_values"] = words
    found.readings = readings
    if readings and usual in ("number", "date"):
        marked = usual == "number" and next((cell for cell in probe if "." in cell or "," in cell), None)
        same = len({*map(id, readings.values())}) < len(readings)
        found.example = probe[0] if usual == "date" else marked or ("" if same else first_match(text, "[.,]") or "")
    elif not readings and probe:
        found.doubt = _misfit(text, probe, str(usual))
    return found


def _missing_note(name: str, words: list[str]) -> str:
    return f"In {name!r}, cells that hold {' or '.join(map(repr, words))} are missing values."


def _probe(text: Cells) -> list[str]:
    first = text[:_PROBE]
    return list((text.drop_null()[:_PROBE] if first.null_count else first).to_pylist())


def _joined(stored: Column, parsed: Column) -> Column | None:
    types, one, other = {stored.type, parsed.type}, stored.values, parsed.values
    if types == {"integer", "number"}:
        one, other = one.cast(pa.float64(), safe=False), other.cast(pa.float64(), safe=False)
    if one.type != other.type:
        return None
    kind = stored.type if len(types) == 1 else "number" if "number" in types else "datetime"
    return Column(stored.name, kind, pc.coalesce(one, other), stored.notes + parsed.notes)


def _misfit(text: Cells, probe: list[str], usual: str) -> str:
    if usual == "number":
        odd = first_match(text, numerals.NUMBER, matches=False)
    else:
        odd = next((cell for cell in text.drop_null().unique().to_pylist() if kind_of(cell) != usual), None)
    if odd is not None:
        return f"it looks like {usual}s, but holds {short(odd, 40)!r}"
    shapes = {re.sub(r"\d+", "1", cell): cell for cell in probe}
    examples = dict.fromkeys([*[*shapes.values()][:3], *pc.min_max(text).as_py().values()])
    return f"it looks like {usual}s, but no one format or unit fits all, such as {', '.join(map(repr, examples))}"


def _chosen(found: Candidates, shown: set[str], separator: str) -> Column:
    ways = found.readings
    if not ways:
        return _as_text(found, found.doubt)
    first, *others = ways.values()
    if all(other is first or other.values.equals(first.values) for other in others):
        if "," in ways and not others and found.example and separator == ",":
            if "." in shown:
                return _as_text(found, f"in {found.example!r}, the comma may be a decimal mark or may part a list")
            first.notes.append(f"In {found.name!r}, the comma of {found.example!r} is read as a decimal mark.")
        return _with_hints(first)
    fitting = [*shown & ways.keys() - {"ymd"}]
    if "." not in ways:
        formats = {way: column.spelling.get("date_format", way) for way, column in ways.items()}
        if len(fitting) == 1:
            ways[fitting[0]].notes.append(f"{found.name!r} is read as {formats[fitting[0]]}, like another column.")
            return ways[fitting[0]]
        fix = "ask which, then use pd.to_datetime with that format"
        return _as_text(found, f"dates such as {found.example!r} may be {' or '.join(formats.values())}; {fix}")
    # Semicolons separate cells where a comma may be the decimal mark, and commas where it is not.
    grouped = isinstance(found.cells, pa.Array) and numerals.may_be_grouped(found.cells)
    if fitting == ["."] or (fitting == [","] and (separator != "," or grouped)):
        return _with_hints(ways[fitting[0]])
    pointed = separator == "," or (separator != ";" and "," not in found.example and not fitting)
    if pointed and not grouped and fitting != [","]:
        return _with_hints(ways["."])
    fix = "ask which, then use str.replace and pd.to_numeric"
    return _as_text(found, f"in {found.example!r}, the mark may be a decimal one or may group thousands; {fix}")


def _with_hints(column: Column) -> Column:
    dated = _DATED_NAME.search(column.name)
    if column.type == "integer" or (dated and column.type == "number"):
        least, most = pc.min_max(column.values).as_py().values()
        for low, high, arguments in _DATES_AS_NUMBERS if dated else [_RECENT_DAYS]:
            if least is not None and low < least <= most < high and (dated or least < most):
                note = f"{column.name!r} may hold dates as numbers. If so, use pd.to_datetime with {arguments}."
                column.notes.append(note)
    return column


def _as_text(found: Candidates, doubt: str) -> Column:
    name, text = found.name, found.cells
    if not isinstance(text, pa.Array):
        text = _text([*map(as_text, text)])
    notes = [f"{name!r} is left as text: {doubt}."] if doubt else []
    held = held_bytes(text)
    if b"#" in held and pc.any(failed := pc.is_in(text, pa.array(ERRORS, pa.string()))).as_py():
        notes.append(_missing_note(name, text.filter(failed).unique().to_pylist()))
        text = pc.if_else(failed, NO_TEXT, text)
    if not held.isascii():
        if first_match(text, _COMBINING):  # macOS stores an accent apart from its letter, which makes two groups of one
            text = pa.array([cell and unicodedata.normalize("NFC", cell) for cell in text.to_pylist()], pa.string())
        if not doubt and (cell := first_match(text, "\u00a0")):
            notes.append(f"{name!r} holds no-break spaces, as in {short(cell, 40)!r}. They do not equal plain ones.")
    return Column(name, "empty" if text.null_count == len(text) else "text", text, notes)
