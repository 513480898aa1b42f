"""Words and ruled lines on a PDF page, by where they stand. Heights grow down the page."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

GAP = 0.75  # of a line's height. A wider space divides two cells or columns.
STRETCHED_GAP = 1.5  # unless it is a space that was stretched to fill a line


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def turned(self, quarters: int) -> "Box":
        left, top, right, bottom = self
        for _ in range(quarters):
            left, top, right, bottom = top, -right, bottom, -left
        return Box(left, top, right, bottom)


@dataclass
class Phrase:
    """Words that follow each other on one line."""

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

    def extend(self, character: str, space: str, box: Box, widest_gap: float, rules: "RuledLines") -> bool:
        """Takes the character if it stands next to this, on either side, since some scripts run from the right."""
        gap, height = max(box.left - self.right, self.left - box.right), box.bottom - box.top
        if not self.is_level_with(box.top, box.bottom) or gap > widest_gap * max(self.height, height):
            return False
        if gap > 1 and rules.divide(self, box.left):
            return False
        raised = height < 0.9 * self.height and box.bottom < self.bottom - 0.25 * self.height
        if raised and character.isdigit() and not space and re.search(r"(?<![\d^])\d+$", self.text):
            space = "^"  # a power or a footnote, and no part of the number
        self.text += space + character
        self.left, self.right = min(self.left, box.left), max(self.right, box.right)
        return True


class RuledLines:
    """Those that run down the page, as between the cells of a table."""

    def __init__(self, lines: Iterable[Box] = ()) -> None:
        self._lines = sorted(line for line in lines if line.right - line.left < 1 < line.bottom - line.top)

    def beside(self, phrase: Phrase, left: float = -1e9, right: float = 1e9) -> list[float]:
        """Where they cross the phrase's line, between ``left`` and ``right``."""
        among = self._lines[bisect_left(self._lines, (left,)) : bisect_right(self._lines, (right,))]
        return [line.left for line in among if line.top < (phrase.top + phrase.bottom) / 2 < line.bottom]

    def divide(self, phrase: Phrase, following: float) -> bool:
        return bool(self.beside(phrase, phrase.right, following))


Line = list[Phrase]
Span = tuple[float, float]  # from left to right


def merged(spans: Iterable[Span]) -> list[Span]:
    """With those that overlap joined."""
    joined: list[Span] = []
    for left, right in sorted(spans):
        if joined and left <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(right, joined[-1][1])
        else:
            joined.append((left, right))
    return joined


def gap_between(above: Line, below: Line) -> float:
    """In heights of a line."""
    return (below[0].top - above[0].bottom) / max(min(above[0].height, below[0].height), 1)
