"""Puts the words of a PDF page in reading order, from where they stand.

Libraries give either the order of drawing, which loses a table's empty cells, or the order of height, which mixes
columns of prose. Here columns are read one after the other, and a table's cells stay under their headings.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

_GAP = 0.75  # of a line's height. A wider space divides two cells or columns.
_MARKER = re.compile(r"[•◦▪■□●○·‣➢✓*–\x7f\uf000-\uf0ff-]|\(?(\d{1,2}|[a-z])[.)]")  # of an item in a list
_WORDS = re.compile(r"[^\W\d]{2}.* .*\w|[\u2e80-\ud7ff]{6}")

Span = tuple[float, float]


@dataclass
class Phrase:
    """Words that follow each other on one line. Heights grow down the page."""

    text: str
    left: float
    top: float
    right: float
    bottom: float
    drawn: int  # its place in the order of drawing

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def is_level_with(self, top: float, bottom: float) -> bool:
        return min(bottom, self.bottom) - max(top, self.top) >= min(bottom - top, self.height) / 2

    def extend(self, text: str, space: str, left: float, top: float, right: float, bottom: float) -> bool:
        """Takes the text if it stands next to this, on either side, since some scripts run from the right."""
        gap = max(left - self.right, self.left - right)
        if not self.is_level_with(top, bottom) or gap > _GAP * max(self.height, bottom - top):
            return False
        if text.isdigit() and self.text[-1].isdigit() and not space and self._is_raised(top, bottom):
            space = "" if re.search(r"\^\d+$", self.text) else "^"  # a power or a footnote, and no part of the number
        self.text += space + text
        self.left, self.right = min(self.left, left), max(self.right, right)
        return True

    def _is_raised(self, top: float, bottom: float) -> bool:
        return bottom - top < 0.9 * self.height and bottom < self.bottom - 0.25 * self.height


Line = list[Phrase]


def arrange(phrases: list[Phrase]) -> str:
    if sum(len(each.text) == 1 and each.text > "\u2e7f" for each in phrases) > max(10, 0.6 * len(phrases)):
        return _vertical(phrases)
    return "\n".join(_flow(_lines(phrases)))


def _vertical(phrases: list[Phrase]) -> str:
    """Chinese or Japanese that runs down the page, in the order of drawing."""
    following = ("\n" * (after.top < before.top) + after.text for before, after in pairwise(phrases))
    return phrases[0].text + "".join(following)


def _lines(phrases: list[Phrase]) -> list[Line]:
    lines: list[Line] = []
    for phrase in sorted(phrases, key=lambda each: each.top + each.bottom):
        if lines and lines[-1][0].is_level_with(phrase.top, phrase.bottom):
            lines[-1].append(phrase)
        else:
            lines.append([phrase])
    return [_joined(sorted(line, key=lambda each: each.left)) for line in lines]


def _joined(line: Line) -> Line:
    """Joins what was drawn apart but stands together, and a list's marker to its item."""
    joined = line[:1]
    for phrase in line[1:]:
        last = joined[-1]
        gap, height = phrase.left - last.right, min(last.height, phrase.height)
        is_item = gap < 2 * height and _MARKER.fullmatch(last.text) and phrase.text[0].isalpha()
        if is_item or -height < gap < _GAP * height / 2:
            last.text += " " * (gap > height / 10) + phrase.text
            last.right = max(last.right, phrase.right)
        else:
            joined.append(phrase)
    return joined


def _flow(lines: list[Line]) -> Iterator[str]:
    start = plain = 0
    while start < len(lines):
        end, spans = _side_by_side(lines, start)
        phrases = [phrase for line in lines[start:end] for phrase in line]
        gutter = next((right for _, right in spans[:-1] if _divides_prose(phrases, right)), None)
        if gutter is not None:
            yield from _rows(lines[plain:start])
            yield from _flow(_lines([each for each in phrases if each.right <= gutter]))
            yield ""
            yield from _flow(_lines([each for each in phrases if each.right > gutter]))
            plain = end
        start = max(end, start + 1)
    yield from _rows(lines[plain:])


def _side_by_side(lines: list[Line], start: int) -> tuple[int, list[Span]]:
    """Where the lines end that leave a strip of the page empty between them, and the spans that they fill."""
    spans: list[Span] = []
    for end in range(start, len(lines)):
        wider = _merged([*spans, *((each.left, each.right) for each in lines[end])])
        if end > start and (len(wider) < 2 or _gap(lines[end - 1], lines[end]) > 4):
            return end, spans
        spans = wider
    return len(lines), spans


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for left, right in sorted(spans):
        if merged and left <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(right, merged[-1][1])
        else:
            merged.append((left, right))
    return merged


def _gap(above: Line, below: Line) -> float:
    return (below[0].top - above[0].bottom) / max(min(above[0].height, below[0].height), 1)


def _divides_prose(phrases: list[Phrase], gutter: float) -> bool:
    """Columns of prose are drawn one after the other, and the cells of a table mostly row by row."""
    sides = [[each for each in phrases if (each.right > gutter) == right] for right in (False, True)]
    drawn = sorted(phrases, key=lambda each: each.drawn)
    crossings = sum((one.right > gutter) != (other.right > gutter) for one, other in pairwise(drawn))

    def is_prose(side: list[Phrase]) -> bool:
        in_words = sum(len(each.text) for each in side if len(each.text) >= 10 and _WORDS.search(each.text))
        return in_words > 0.6 * sum(len(each.text) for each in side)

    return len(phrases) > 3 and crossings <= min(1 + len(phrases) // 20, 4) and all(map(is_prose, sides))


def _rows(lines: list[Line]) -> Iterator[str]:
    """Plain lines, and tables: runs of lines with several cells, and the lines between them that a cell wraps to."""
    blocks: list[list[Line]] = []
    for line in lines:
        if blocks and _continues(blocks[-1], line):
            blocks[-1].append(line)
        else:
            blocks.append([line])
    for before, block in zip([None, *blocks], blocks, strict=False):
        if before and _gap(before[-1], block[0]) > 0.7:
            yield ""
        yield from _table(block) if len(block) > 1 else ["   ".join(each.text for each in block[0])]


def _continues(table: list[Line], line: Line) -> bool:
    last = next((row for row in reversed(table) if len(row) > 1), None)
    if not last or _gap(table[-1], line) > 3:
        return False
    if len(line) > 1:
        return True
    under = [each for each in last if each.left < line[0].right and line[0].left < each.right]
    return len(under) < 2 and _gap(table[-1], line) < 1 and line[0].left > table[0][0].left - 4 * line[0].height


def _table(rows: list[Line]) -> Iterator[str]:
    columns = _columns(rows)
    for row in rows:
        cells = [""] * len(columns)
        for at, phrases in groupby(row, lambda each: _column_of(each, columns)):
            cells[at] = "   ".join(filter(None, (cells[at], *(each.text for each in phrases))))
        yield f"| {' | '.join(cells)} |"


def _columns(rows: list[Line]) -> list[Span]:
    """The fullest rows set them, and a cell that spans several changes none."""
    columns: list[Span] = []
    for row in sorted(rows, key=len, reverse=True):
        for each in row:
            if sum(left <= each.right and each.left <= right for left, right in columns) < 2:
                columns = _merged([*columns, (each.left, each.right)])
    # A heading on the left of its column need not overlap the numbers on the right.
    used: list[set[int]] = [set() for _ in columns]
    for number, row in enumerate(rows):
        for each in row:
            used[_column_of(each, columns)].add(number)
    headed = [at for at in range(1, len(columns)) if used[at - 1] == {0} and 0 not in used[at]]
    return _merged([*columns, *((columns[at - 1][0], columns[at][1]) for at in headed)])


def _column_of(phrase: Phrase, columns: list[Span]) -> int:
    return next((at for at, (_, right) in enumerate(columns) if phrase.left <= right), len(columns) - 1)
