"""Splits tool descriptions into terms that can be compared."""

import re

_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_RUNS = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")

is_unspaced = re.compile(f"[{_UNSPACED}]").match


def words(text: str) -> list[str]:
    """Lower-case words; Chinese and Japanese, which have no spaces, give each pair of neighbouring characters."""
    found = []
    for unspaced, word in _RUNS.findall(text.lower()):
        found += [word] if word else [unspaced[at : at + 2] for at in range(max(len(unspaced) - 1, 1))]
    return found


def terms(text: str) -> set[str]:
    return set(words(text))
