"""Splits tool descriptions into terms that can be compared."""

import re

_RUNS = re.compile(r"([\u3040-\u30ff\u3400-\u9fff]+)|([^\W_\u3040-\u30ff\u3400-\u9fff]+)")


def terms(text: str) -> set[str]:
    """Lower-case words; Chinese and Japanese, which have no spaces, give each pair of neighbouring characters."""
    found = set()
    for unspaced, word in _RUNS.findall(text.lower()):
        found |= {word} if word else {unspaced[at : at + 2] for at in range(max(len(unspaced) - 1, 1))}
    return found
