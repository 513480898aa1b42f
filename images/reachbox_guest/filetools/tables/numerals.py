"""Reads a column of text as numbers, however they are written."""

import contextlib
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from reachbox_guest.filetools.tables.grid import Cells, first_match, held_bytes
from reachbox_guest.filetools.tables.table import Column

GROUPING = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f\u2009'’"
_CURRENCY = "(?:R\\$|US\\$|[$€£¥￥₹₩₽₺₪฿元円]|EUR|USD|GBP|CHF)"
_GAP = "[ \u00a0\u202f]?"


def _pattern(mark: str) -> str:
    point, group = re.escape(mark), re.escape(GROUPING[mark])
    grouped = f"[1-9][0-9]{{0,2}}(?:(?:{group}[0-9]{{3}})+|(?:[{_SPACES}][0-9]{{3}})+)"
    lakhs = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    digits = f"(?:(?:[0-9]+|{grouped}{lakhs})(?:{point}[0-9]+)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?"
    amount = f"(?:{_CURRENCY}{_GAP})?{digits}(?:{_GAP}(?:{_CURRENCY}|%))?"
    signed = f"[-+−–]?{amount}|{_CURRENCY}{_GAP}[-−]{digits}|{amount}-|(?:{_CURRENCY}{_GAP})?\\({amount}\\)"
    return f"^(?:{signed}|[-+]?(?i:inf|infinity))$"


# Python and Arrow read these alike.
PATTERNS = {mark: _pattern(mark) for mark in GROUPING}
NUMBER = "|".join(PATTERNS.values())
_PLAIN = re.compile(r"-?[0-9]+(?:[.,][0-9]+)?")
_NO_NUMBER = re.compile(r"(?![-+]?[iI][nN][fF])(?:[^0-9]*+$|[a-zA-Z]{4}|[0-9]++(?:[-/:][0-9]|\.[0-9][0-9]?\.))")
# As numbers, these would lose a zero, a plus or their last digits; or they are codes with an E in them.
_LEADING_ZERO = r"^-?0[0-9]"
_CODE = _LEADING_ZERO + r"|^-?[0-9]{16,}$|^\+[0-9]{8,}$|^[0-9]{2,}[eE][0-9]+$"
_LONGEST = 10**15
_DECISIVE = re.compile(r"-?(?:[0-9]+[.,](?:[0-9]{1,2}|[0-9]{4,})|(?:0|[0-9]{4,})[.,][0-9]+)")  # its mark cannot group


def is_number(cell: str) -> bool:
    """Most cells are settled without the full pattern, which is slow to compile."""
    return bool(_PLAIN.fullmatch(cell) or (not _NO_NUMBER.match(cell) and re.match(NUMBER, cell)))


def readings(name: str, text: Cells, probe: list[str]) -> dict[str, Column] | None:
    """The column under each decimal mark that fits all of it. None if it holds codes, which must stay text."""
    with contextlib.suppress(pa.ArrowInvalid):
        if all(cell.lstrip("-").isdecimal() for cell in probe):
            whole = text.cast(pa.int64())
            return None if _has_integer_codes(text, whole) else dict.fromkeys(GROUPING, Column(name, "integer", whole))
    decisive = next((cell for cell in probe if _DECISIVE.fullmatch(cell)), None)
    if first_match(text, _LEADING_ZERO if decisive else _CODE):
        return None
    if decisive:
        mark = "." if "." in decisive else ","
        with contextlib.suppress(pa.ArrowInvalid):
            if mark == ".":
                return {mark: Column(name, "number", text.cast(pa.float64()))}
            if b"." not in held_bytes(text):
                numbers = pc.replace_substring(text, mark, ".").cast(pa.float64())
                return {mark: Column(name, "number", numbers, spelling={"decimal": mark})}
    fitting = [mark for mark, pattern in PATTERNS.items() if all(re.match(pattern, cell) for cell in probe)]
    coded = text.dictionary_encode()
    distinct = coded.dictionary
    if _is_grouped_code(distinct):
        return None
    found = {}
    for mark in fitting:
        if first_match(distinct, PATTERNS[mark], matches=False) is None and (column := _convert(name, distinct, mark)):
            column.values = column.values.take(coded.indices)
            found[mark] = column
    return found


def may_be_grouped(text: Cells) -> bool:
    """Whether it is like 1.200 beside 17. A program that writes 17 for 17.000 would not keep those zeros either."""
    return bool(first_match(text, r"\.[0-9]{2}0$") and first_match(text, r"^-?[0-9]+$"))


def _has_integer_codes(text: Cells, whole: Cells) -> bool:
    """A quicker way to what `_CODE` finds. Arrow also takes 0x1F for an integer."""
    least, most = pc.min_max(whole).as_py().values()
    if max(-least, most) >= _LONGEST:
        return True
    suspects = text if least < 0 else text.filter(pc.starts_with(text, "0"))
    return bool(len(suspects) and first_match(suspects, "^-?0."))


def _is_grouped_code(distinct: Cells) -> bool:
    """Such as telephone numbers and addresses: three groups or more, all of one length."""
    pattern = r"^[0-9]{3}(?:[ .][0-9]{3}){2,}$"
    return first_match(distinct, pattern, matches=False) is None


def _convert(name: str, text: Cells, mark: str) -> Column | None:
    """None if the cells are not all in one unit."""
    notes: list[str] = []
    spelling: dict[str, Any] = {} if mark == "." else {"decimal": mark}
    if first_match(text, re.escape(GROUPING[mark])):
        spelling["thousands"] = GROUPING[mark]
    bare, percent = pc.replace_substring(text, GROUPING[mark], ""), False
    if first_match(bare, r"[^-0-9.,]|.-"):
        units = pc.extract_regex(bare, f"(?P<unit>{_CURRENCY}|%)").drop_null().field("unit").unique().to_pylist()
        percent = "%" in units
        if len(units) > 1 or (percent and first_match(bare, "%|^0$", matches=False)):
            return None
        if units:
            notes = [
                f"{name!r} is written in {units[0]}" + (", and is read as a share: 12% is 0.12." if percent else ".")
            ]
        bare = pc.replace_substring_regex(bare, f"{_CURRENCY}|[%{_SPACES}]|^\\+", "")
        bare = pc.replace_substring_regex(bare, r"^(?:\((.*)\)|(.*)-|[−–](.*))$", r"-\1\2\3")
    bare = pc.replace_substring(bare, mark, ".")
    if percent:
        if first_match(bare, "[eEfF]"):
            return None
        bare = pc.binary_join_element_wise(bare, "e-2", "")  # a division would round twice
    elif first_match(bare, "^-?[0-9]{1,18}$", matches=False) is None:
        return Column(name, "integer", bare.cast(pa.int64()), notes, spelling)
    return Column(name, "number", bare.cast(pa.float64()), notes, spelling)
