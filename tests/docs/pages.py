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
