"""Masks phone, identity and card numbers in text, and leaves other numbers alone.

Some shapes are never anything else, such as 415-555-0132. Others are also those of a sum or of a row of figures, and
are masked unless something shows that they are one: a label, the heading of their column, a unit, or their roundness.
"""

import bisect
import functools
import re
from enum import Enum

_SIGHT = 400  # characters of a line, before a number, in which its label and column are looked for


class Meaning(Enum):
    """What a label says that its number is."""

    IDENTITY = "identity"
    PHONE = "phone"
    PERSON = "person"  # it may well be known by a phone number
    FIGURE = "figure"


_WORD = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Za-z][a-z]*|[^\W\d_A-Za-z]+")
_PHONE_WORDS = r"(?:tele|cell|home|work)?phone(?:number|no)?s?|mobile(?:phone|number|no)?s?|tel|fax|msisdn|whatsapp"
_IDENTITY_WORDS = (
    r"ssn|passport(?:number|no)?s?|(?:national|tax) ?id|id ?(?:card|number|no)|card ?(?:number|no)|social security"
)
_FIGURE_WORDS = """sum total subtotal amount revenue sale profit income cost price balance budget spend volume cap gdp
population count qty quantity unit row size length byte offset mean median std average variance result seed score
time timestamp at date expiry duration elapsed ns us ms usd eur cny rmb cent yuan order invoice sku version"""
# In the order in which they are tried, on a label's words.
_MEANINGS = (
    (
        Meaning.PERSON,
        r"\b(?:user|customer|member|account|contact|login|caller|subject|call|sms|(?<!id )card)s?(?: id)?$",
    ),
    (Meaning.FIGURE, rf"\b(?:{'|'.join(_FIGURE_WORDS.split())})s?$|(?:额|量|计|和|总数|收入|利润|订单号|时间)$"),
    (Meaning.IDENTITY, rf"\b(?:{_IDENTITY_WORDS})\b|身份证|护照|卡号"),
    (Meaning.PHONE, rf"\b(?:{_PHONE_WORDS})\b|电话|手机"),
    (Meaning.FIGURE, r"\bids?$|^(?:total|sum|num)\b"),
)
_CUES = ("phone", "mobile", "tel", "fax", "msisdn", "whatsapp", "ssn", "passport", "card", "电话", "手机", "证", "卡号")
_ID_CUE = re.compile(r"id[ _]?n[uo]|(?:national|tax)[ _]?id|social sec|护照")

_DIGIT = re.compile(r"[0-9]")
_PROVINCE = r"(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])"
_DAY = r"(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_MOBILE = r"1(?:[38]\d|4[5-9]|[59][0-35-9]|6[2567]|7[0-8])"
# Letters beside a run of digits make it part of an id or a hash, and a point part of a fraction.
# Chinese text beside it does not, nor does an escape such as \n.
_START = r"(?=[\d+(])(?:(?<![A-Za-z\d])(?<!\d\.)|(?<=\\[nrt])|(?<=\\u[\da-f]{4}))"
_END = r"(?![A-Za-z\d]|\.(?!0(?!\d))\d)"
_SHAPES = re.compile(
    rf"""{_START} (?=[\d+(][\d ().-]{{9}}) (?:
      (?P<identity> {_PROVINCE}\d{{4}}(?:19|20)\d\d{_DAY}\d{{3}}[\dXx] | (?<!\d-)\d{{3}}-\d\d-\d{{4}}(?!-\d) )
    | (?P<phone> \+1[ .-]?\(?\d{{3}}\)?[ .-]?\d{{3}}[ .-]?\d{{4}} | \+[2-9]\d{{9,14}}
        | \+[2-9]\d{{0,2}} (?:[ -]?\(\d{{1,4}}\)(?:[ -]?\d){{6,11}} | [ -]\d(?:[ -]?\d){{7,11}})
        | \(\d{{3}}\)\ ?\d{{3}}[ .-]\d{{4}} | (?<!\d\d-)(?:\d{{3}}[ -]\d{{3}}-|\d{{3}}\.\d{{3}}\.)\d{{4}}(?!-\d)
        | (?<!\d-)0[1-9]\d\d?-\d{{7,8}} | {_MOBILE}-\d{{4}}-?\d{{4}} )
    | (?P<mobile> (?:\+?86|0086)?{_MOBILE}\ ?\d{{4}}\ ?\d{{4}} )
    | (?P<spaced> [2-9]\d\d\ [1-9]\d\d\ \d{{4}} )
    | (?P<old_identity> {_PROVINCE}[0-3]\d[0-28]\d[2-9]\d{_DAY}\d{{3}} )
    | (?P<card> (?<![\da-f]{{4}}-) (?: 3[47]\d\d[ -]?\d{{6}}[ -]?\d{{5}} | 62\d\d(?:\ ?\d{{4}}){{3}}\ ?\d{{3}}
        | (?:4\d|5[1-5]|2[2-7]|35|6[0245])\d\d(?P<gap>[ -]?)\d{{4}}(?P=gap)\d{{4}}(?P=gap)\d{{4}} ) )
    ) {_END}""",
    re.VERBOSE | re.ASCII,
)
_ANY_NUMBER = re.compile(
    rf"(?<![A-Za-z\d.*])(?!\d{{4}}-\d\d-\d\d)(?:[A-Z]{{1,2}}|\+?\(?)\d(?:(?:\) ?|[ -]\(?)?\d){{6,18}}[Xx]?{_END}",
    re.ASCII,
)
# The label and the sign are read backwards from the number, so each pattern is tried in one place only.
_LABEL = re.compile(
    r"""(?:\(46(?:tni|taolf)\.pn)?  # np.int64(
    [\s"'\\\[()=:：>\#_.-]{0,40} (?:(?:si|saw|fo(?=\ (?:mus|latot)))\s|[为是])?  # is, was, sum of, total of
    ((?:\w+\ )?[\w-]{1,40})?""",
    re.VERBOSE,
)
_SECOND_WORDS = (" number", " no", " id", " card", " security")
_SIGN = re.compile(r"-(?:[\s(\[,=:]|$)|\s?[$¥￥€£]")
_UNIT = re.compile(r"(?:\.0)? ?(?:(?:bytes|[KMG]i?B|[nuµm]s|rows|USD|EUR|CNY|RMB|yuan|dollars)\b|[元%])")
_ROW_BEFORE, _ROW_AFTER = re.compile(r"(?<!\d)\d{3,6} $"), re.compile(r" \d{4,6}(?!\d)| \d{1,6} \d")
_NUMBERS, _SUM = re.compile(r"[\d\s,.]*"), re.compile(r"(?<![\d.])(?:[5-9]\d{9}|(?:1[0-2]|[2-9]\d)\d{9})(?!\d)")
_HEADING = re.compile(rf"^(?!.*(?<![\w.])\d)(.{{1,{_SIGHT}}})$", re.MULTILINE)  # a line that has no number
_SERIES_END = re.compile(r"^(?:Name: (.{1,80}?), )?(?:Length: \d+, )?dtype: |^$", re.MULTILINE)


def masked(text: str, head: int) -> str:
    """Keeps the last four characters, and ``head`` at the start if that leaves enough to hide."""
    head = head if len(text) >= head + 7 else 0
    return text[:head] + "*" * len(text[head:-4]) + text[-4:]


@functools.lru_cache(maxsize=2048)
def meaning_of(label: str) -> Meaning | None:
    words = " ".join(_WORD.findall(label)).lower()
    return next((meaning for meaning, pattern in _MEANINGS if re.search(pattern, words)), None)


def without_private_numbers(text: str, meaning: Meaning | None = None) -> str:
    """``meaning`` is that of the field which holds the text. Only a text that is one number can be a figure."""
    if not _DIGIT.search(text):
        return text
    around = _NearbyText(text, meaning)
    safe = _SHAPES.sub(around.by_shape, text)  # it keeps every position, so `around` still holds
    lower = text.lower()
    if any(cue in lower for cue in _CUES) or _ID_CUE.search(lower):
        safe = _ANY_NUMBER.sub(around.by_label, safe)
    return safe


class _NearbyText:
    def __init__(self, text: str, meaning: Meaning | None) -> None:
        self._text, self._meaning = text, meaning

    def by_label(self, number: re.Match[str]) -> str:
        meaning = self._meaning_at(number)
        if meaning not in (Meaning.PHONE, Meaning.IDENTITY) or _UNIT.match(self._text, number.end()):
            return number[0]
        return masked(number[0], 3 if meaning == Meaning.PHONE else 0)

    def by_shape(self, number: re.Match[str]) -> str:
        shape, digits = number.lastgroup, number[0]
        if shape == "card" and not _passes_luhn(digits):
            return digits
        if shape not in ("identity", "phone") and self._is_figure(number):
            return digits
        return masked(digits, 3 if shape in ("phone", "mobile", "spaced") else 0)

    def _is_figure(self, number: re.Match[str]) -> bool:
        text, (start, end), groups = self._text, number.span(), number[0].split(" ")
        if any(group.startswith(("0", "+")) for group in groups):
            return False
        if _UNIT.match(text, end) or _SIGN.match(text[max(start - 2, 0) : start][::-1]):
            return True
        if meaning := self._meaning_at(number):
            return meaning == Meaning.FIGURE
        if len(groups) == 1:
            return number.lastgroup == "mobile" and (_is_round(int(number[0])) or self._is_among_sums(start, end))
        if _ROW_BEFORE.search(text, max(start - 7, 0), start) or _ROW_AFTER.match(text, end):
            return True
        printed = text[start - 1 : start] in ("", "\n") and text.startswith("\n", end)
        return (printed and number.lastgroup == "spaced") or all(group.endswith("0") for group in groups[1:])

    def _is_among_sums(self, start: int, end: int) -> bool:
        """Whether it is in a list of numbers, of which another is about as large and cannot be a phone's."""
        _, opens, before = self._text[max(start - _SIGHT, 0) : start].rpartition("[")
        after, closes, _ = self._text[end : end + _SIGHT].partition("]")
        return bool(opens and closes and _NUMBERS.fullmatch(before + after) and _SUM.search(f"{before} {after}"))

    def _meaning_at(self, number: re.Match[str]) -> Meaning | None:
        start, end = number.span()
        if self._meaning and (self._meaning != Meaning.FIGURE or end - start == len(self._text)):
            return self._meaning
        before = self._text[max(start - _SIGHT, 0) : start].rpartition("\n")[2]
        column = meaning_of(self._heading(before, start, end)) if len(before) < _SIGHT else None
        label = (found := _LABEL.match(before[::-1])) and found[1] and found[1][::-1]
        # Of the two words before it, the first counts only in a name such as "phone number".
        own = label and meaning_of(label if label.lower().endswith(_SECOND_WORDS) else label.rpartition(" ")[2])
        return column or own or None

    def _heading(self, before: str, start: int, end: int) -> str:
        """Of the number's column: in separated values, in a table aligned to the right, or below a pandas series."""
        if len(before) == start or (before and before[-1] not in ",\t;| "):
            return ""
        after = self._text[end : end + _SIGHT].partition("\n")[0].rstrip("\r")
        edge = len(before) + end - start + 2 * after.startswith(".0")
        if after.removeprefix(".0")[:1] not in ",\t;| ":
            return ""
        starts, lines = self._headings
        at = bisect.bisect(starts, start)
        for line in reversed(lines[max(at - 2, 0) : at]):  # pandas gives the index's name a line of its own
            for separator in ",\t;|":
                if separator in line and line.count(separator) == before.count(separator) + after.count(separator):
                    return line.split(separator)[before.count(separator)]
            if line[edge - 1 : edge].strip() and not line[edge : edge + 1].strip() and line.startswith(" "):
                return line[:edge].rpartition("  ")[2]
        starts, names = self._series_ends
        at = bisect.bisect(starts, start)
        return names[at] if at < len(names) and before.endswith("   ") else ""

    @functools.cached_property
    def _headings(self) -> tuple[list[int], list[str]]:
        return self._lines(_HEADING)

    @functools.cached_property
    def _series_ends(self) -> tuple[list[int], list[str]]:
        return self._lines(_SERIES_END)

    def _lines(self, pattern: re.Pattern[str]) -> tuple[list[int], list[str]]:
        found = list(pattern.finditer(self._text))
        return [line.start() for line in found], [line[1] or "" for line in found]


def _is_round(number: int) -> bool:
    return number % 100_000 == 0 or number % 2**20 == 0


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
