"""Puts the words of a PDF page in reading order, from where they stand.

Libraries give either the order of drawing, which loses a table's empty cells, or the order of height, which mixes
columns of prose. Here columns are read one after the other, and a table's cells stay under their headings.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from reachbox_guest.filetools.documents import page_tables
from reachbox_guest.filetools.documents.phrases import GAP, Line, Phrase, RuledLines, Span, gap_between, merged

_MARKER = re.compile(r"[•◦▪■□●○·‣➢✓*\u2013\x7f\uf000-\uf0ff-]|\(?(\d{1,2}|[a-z])[.)]")  # of an item in a list
_WORDS = re.compile(r"[^\W\d]{2}.* .*\w|[\u2e80-\ud7ff]{6}")
_MOST_LINES = 200  # in a column


def arrange(phrases: list[Phrase], rules: RuledLines) -> str:
    if sum(len(each.text) == 1 and each.text > "\u2e7f" for each in phrases) > max(10, 0.6 * len(phrases)):
        return _vertical(phrases)
    return "\n".join(_flow(phrases, rules))


def _vertical(phrases: list[Phrase]) -> str:
    """Chinese or Japanese that runs down the page, in the order of drawing."""
    following = ("\n" * (after.top < before.top) + after.text for before, after in pairwise(phrases))
    return phrases[0].text + "".join(following)


def _flow(phrases: list[Phrase], rules: RuledLines) -> Iterator[str]:
    lines = _lines(phrases, rules)
    start = plain = 0
    while start < len(lines):
        end, spans = _side_by_side(lines, start)
        beside = [phrase for line in lines[start:end] for phrase in line]
        # The strip may be only a chance one, above the true columns.
        cut_short = end < len(lines) and len(lines[end]) > 1 and not page_tables.is_apart(lines[end - 1], lines[end])
        gutters = (right for _, right in spans[:-1] if _divides_prose(beside, right, rules))
        if (cut_short and end - start < 6) or (gutter := next(gutters, None)) is None:
            start = next((at for at in range(start + 1, end) if page_tables.is_apart(lines[at - 1], lines[at])), end)
            continue
        yield from page_tables.rows(lines[plain:start], rules)
        for right in (False, True):
            yield from _flow([each for each in beside if (each.right > gutter) == right], rules)
            yield ""
        start = plain = end
    yield from page_tables.rows(lines[plain:], rules)


def _lines(phrases: list[Phrase], rules: RuledLines) -> list[Line]:
    lines: list[Line] = []
    for phrase in sorted(phrases, key=lambda each: each.top + each.bottom):
        if lines and lines[-1][0].is_level_with(phrase.top, phrase.bottom):
            lines[-1].append(phrase)
        else:
            lines.append([phrase])
    return [_joined(sorted(line, key=lambda each: each.left), rules) for line in lines]


def _joined(line: Line, rules: RuledLines) -> Line:
    """Joins what was drawn apart but stands together, and a list's marker to its item."""
    joined = line[:1]
    for phrase in line[1:]:
        last = joined[-1]
        gap, height = phrase.left - last.right, min(last.height, phrase.height)
        is_item = len(joined) == 1 and gap < 2 * height and _MARKER.fullmatch(last.text) and phrase.text[0].isalpha()
        if (is_item or -height < gap < GAP * height / 2) and not rules.divide(last, phrase.left):
            last.text += " " * (gap > height / 10) + phrase.text
            last.right = max(last.right, phrase.right)
        else:
            joined.append(phrase)
    return joined


def _side_by_side(lines: list[Line], start: int) -> tuple[int, list[Span]]:
    """Where the lines end that leave a strip of the page empty between them, and the spans that they fill."""
    spans: list[Span] = []
    for end in range(start, last := min(len(lines), start + _MOST_LINES)):
        wider = merged([*spans, *((each.left, each.right) for each in lines[end])])
        if end > start and (len(wider) < 2 or gap_between(lines[end - 1], lines[end]) > 4):
            return end, spans
        spans = wider
    return last, spans


def _divides_prose(phrases: list[Phrase], gutter: float, rules: RuledLines) -> bool:
    """Columns of prose are mostly drawn one after the other, and the cells of a table row by row."""
    sides = [[each for each in phrases if (each.right > gutter) == right] for right in (False, True)]
    if len(phrases) < 4 or not all(map(_is_in_words, sides)):
        return False
    if (
        sum(len(rules.beside(each)) > 2 and rules.divide(each, sides[1][0].left) for each in sides[0])
        > len(sides[0]) / 2
    ):
        return False
    drawn = sorted(phrases, key=lambda each: each.drawn)
    crossings = sum((one.right > gutter) != (other.right > gutter) for one, other in pairwise(drawn))
    line_by_line = crossings > 0.8 * len(phrases)
    return crossings <= min(1 + len(phrases) // 20, 4) or (line_by_line and all(map(_runs_on, sides)))


def _is_in_words(side: list[Phrase]) -> bool:
    in_words = sum(len(each.text) for each in side if len(each.text) >= 10 and _WORDS.search(each.text[:200]))
    return in_words > 0.6 * sum(len(each.text) for each in side)


def _runs_on(side: list[Phrase]) -> bool:
    """Whether most lines are long, and begin in the middle of a sentence."""
    return sum(len(each.text) >= 30 and each.text[0].islower() for each in side) > len(side) / 2
