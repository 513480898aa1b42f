"""Finds the tables among the lines of a PDF page, and puts each cell in its column."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator

from reachbox_guest.filetools.documents.phrases import Line, Phrase, RuledLines, Span, gap_between, merged

_HEADING_ROWS = 2


def is_apart(above: Line, below: Line) -> bool:
    """As two paragraphs are."""
    return gap_between(above, below) > 0.7


def rows(lines: list[Line], rules: RuledLines) -> Iterator[str]:
    """Plain lines, and tables: runs of lines with several cells, and the lines between them that a cell wraps to."""
    blocks: list[list[Line]] = []
    for line in lines:
        if blocks and _continues(blocks[-1], line, rules):
            blocks[-1].append(line)
        else:
            blocks.append([line])
    for before, block in zip([None, *blocks], blocks, strict=False):
        if before and is_apart(before[-1], block[0]):
            yield ""
        yield from _table(block, rules) if len(block) > 1 else ["   ".join(each.text for each in block[0])]


def _continues(table: list[Line], line: Line, rules: RuledLines) -> bool:
    if gap_between(table[-1], line) > 3:
        return False
    ruled_above, ruled = (len(merged((x, x + 2) for x in rules.beside(each[0]))) > 2 for each in (table[-1], line))
    if ruled_above and (ruled or len(line) == 1):
        return ruled
    if not (last := next((row for row in reversed(table) if len(row) > 1), None)):
        return False
    if len(line) > 1:
        return True
    under = [each for each in last if each.left < line[0].right and line[0].left < each.right]
    return len(under) < 2 and gap_between(table[-1], line) < 1 and line[0].left > last[0].left - 4 * line[0].height


def _table(table: list[Line], rules: RuledLines) -> Iterator[str]:
    edges = _ruled_edges(table, rules) or [right for _, right in _columns(table)[:-1]]
    used = sorted({bisect(edges, each.left) for row in table for each in row})
    for row in table:
        cells: dict[int, list[str]] = {at: [] for at in used}
        for each in row:
            cells[bisect(edges, each.left)].append(each.text)
        yield f"| {' | '.join(map('   '.join, cells.values()))} |"


def _ruled_edges(table: list[Line], rules: RuledLines) -> list[float]:
    """Where lines divide the columns, if they divide all of them."""
    crossed = Counter(x for row in table for x in {*rules.beside(row[0])})
    edges = sorted(x for x, count in crossed.items() if count >= len(table) / 3)
    undivided = sum(len({bisect(edges, each.left) for each in row}) < len(row) for row in table)
    return edges if undivided <= len(table) / 4 else []


def _columns(table: list[Line]) -> list[Span]:
    """The fullest rows set them. Other rows only add those that are empty there, since a cell may span several."""
    columns: list[Span] = []
    fullest = max(map(len, table))
    for row in sorted(table, key=len, reverse=True):
        for each in row:
            if sum(_overlaps(each, column) for column in columns) < 1 + (len(row) == fullest):
                columns = merged([*columns, (each.left, each.right)])
    at = 0
    while at + 1 < len(columns):
        if _are_one(table, columns[at], columns[at + 1]):
            columns[at : at + 2] = [(columns[at][0], columns[at + 1][1])]
        else:
            at += 1
    return columns


def _are_one(table: list[Line], left: Span, right: Span) -> bool:
    """A heading on the left of its column need not overlap the short numbers in its middle, or on its right."""
    found = [[(_overlaps(each, left), _overlaps(each, right)) for each in row] for row in table]
    if any((True, False) in row and (False, True) in row for row in found):
        return False
    below_headings = found[min(_HEADING_ROWS, len(table) - 1) :]
    return any((True, True) in row for row in found) or not any((True, False) in row for row in below_headings)


def _overlaps(phrase: Phrase, column: Span) -> bool:
    return column[0] <= phrase.right and phrase.left <= column[1]
