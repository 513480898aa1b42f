"""Reads a command line. argparse would take an unknown option, such as ``-o``, as short for one that it knows."""

from collections.abc import Callable, Mapping
from typing import Any

Known = Mapping[str, Callable[[str], Any] | None]  # option -> what reads its value, or None if it takes none


class BadCommand(Exception):
    """The command cannot do what it was asked. The message says what to do instead."""


def parse(words: list[str], known: Known, instead: str) -> tuple[dict[str, Any], list[str]]:
    """The options, and the other words."""
    options: dict[str, Any] = {}
    others, rest = [], iter(words)
    for word in rest:
        if word == "-" or not word.startswith("-"):
            others.append(word)
        elif word not in known:
            raise BadCommand(f"{word} is not supported here. The options are {' '.join(known)}. {instead}")
        elif read := known[word]:
            try:
                options[word] = read(next(rest))
            except (StopIteration, ValueError):
                raise BadCommand(f"the value of {word} is missing or not valid") from None
        else:
            options[word] = True
    return options, others
