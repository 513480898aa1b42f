"""Reads the manual. A page is named by its path from the root of the repository."""

import re

from tests.support import ROOT


def text(page, heading=None):
    """The page, or its section under `heading` with that section's subsections."""
    whole = (ROOT / page).read_text("utf-8")
    if heading is None:
        return whole
    found = headings(whole)
    for place, (start, level, title) in enumerate(found):
        if title == heading:
            return whole[start : next((at for at, depth, _ in found[place + 1 :] if depth <= level), None)]
    raise AssertionError(f"{page} has no heading {heading!r}")


def headings(markdown):
    """(offset, level, title) of each heading. A comment in a code block is not one."""
    found = re.finditer(r"^```(?s:.*?)^```|^(#+) (.*)", markdown, re.MULTILINE)
    return [(each.start(), len(each[1]), each[2]) for each in found if each[1]]


def blocks(page, language, heading=None):
    """The code blocks in `language`. There must be one, so that a test cannot pass by finding nothing."""
    found = re.findall(rf"^```{language}\n(.*?)^```", text(page, heading), re.DOTALL | re.MULTILINE)
    assert found, f"{page} has no {language} block under {heading or 'its title'}"
    return found


def block(page, language, heading=None):
    """The first such block."""
    return blocks(page, language, heading)[0]


def rows(page, heading=None, first=None):
    """Each row of the tables, as a dict by column. With `first`, only of tables whose first column has that title."""
    found = []
    for table in re.findall(r"^(?:\|.*\n)+", text(page, heading), re.MULTILINE):
        titles, _, *lines = ([cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in table.splitlines())
        found += [dict(zip(titles, line, strict=True)) for line in lines if first in (None, titles[0])]
    assert found, f"{page} has no such table under {heading or 'its title'}"
    return found


def spans(cell):
    return re.findall(r"`([^`]+)`", cell)


def keys(page, heading=None, first=None):
    """Each name in the first column of those tables, with its row."""
    return {name: row for row in rows(page, heading, first) for name in spans(next(iter(row.values())))}
