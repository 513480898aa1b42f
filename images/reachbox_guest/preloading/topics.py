"""The kinds of work that have a rehearsal, from ``topics.toml``. The host reads this too."""

import functools
import os
import tomllib
from typing import NamedTuple

MARK = "@"  # among a template's steps, a topic's name follows this; the other steps are modules


class Topic(NamedTuple):
    code: str
    imports: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    keeps_state: bool = False
    tidy: str = ""


@functools.cache
def table() -> dict[str, Topic]:
    """By their names as steps."""
    with open(os.path.join(os.path.dirname(__file__), "topics.toml"), "rb") as file:
        return {MARK + name: Topic(**fields) for name, fields in tomllib.load(file).items()}
