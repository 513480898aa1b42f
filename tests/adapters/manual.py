"""The examples of docs/adapters.md."""

import re

from tests.adapters.rigs import ROOT


def example(heading, language):
    section = (ROOT / "docs/adapters.md").read_text().partition(f"\n## {heading}\n")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]
