"""The fonts that stand in for one that lacks a character. `prepare` puts them among matplotlib's own."""

import functools
import json
import os
import sys
import unicodedata
from collections.abc import Iterable

_PACKAGES = f"{sys.prefix}/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
FOLDER = f"{_PACKAGES}/matplotlib/mpl-data/fonts/ttf"
CACHE = f"{sys.prefix}/share/font-cache"  # matplotlib's list of fonts
COVERAGE = f"{CACHE}/coverage.json"  # each regular font's file and its characters, best first

LATIN, CJK, ARABIC = "DejaVuSans.ttf", "NotoSansCJKsc-Regular.otf", "NotoSansArabic-Regular.ttf"


@functools.cache
def coverage() -> dict[str, str]:
    try:
        with open(COVERAGE, "rb") as file:
            return dict(json.load(file))
    except FileNotFoundError:  # a user's own requirements may lack matplotlib
        return {}


def covering(characters: Iterable[str]) -> dict[str, str]:
    """A font for each character that has one. Scripts share some signs, so a font that is in use comes first."""
    chosen: dict[str, str] = {}
    for character in filter(is_drawn, dict.fromkeys(characters)):
        names = (*dict.fromkeys(chosen.values()), *coverage())
        if name := next((name for name in names if character in coverage()[name]), None):
            chosen[character] = name
    if ARABIC in chosen.values():  # DejaVu has only some of its letters, and those of two fonts do not join
        chosen |= {letter: ARABIC for letter in chosen if unicodedata.bidirectional(letter) == "AL"}
    return chosen


def is_drawn(character: str) -> bool:
    """Not a line break, a joiner, or the selector that follows many emoji."""
    return unicodedata.category(character) not in ("Cc", "Cf") and not "\ufe00" <= character <= "\ufe0f"


def needs_shaping(text: str) -> bool:
    """Whether its glyphs are wrong if they are merely set side by side: from Hebrew to Myanmar, and Khmer."""
    return any("\u0590" <= character <= "\u109f" or "\u1780" <= character <= "\u17ff" for character in text)


def path(name: str, *, bold: bool = False) -> str:
    heavy = f"{FOLDER}/{name.replace('-Regular', '').replace('.', '-Bold.')}"
    return heavy if bold and os.path.exists(heavy) else f"{FOLDER}/{name}"


def located(file: object) -> object:
    """Scripts name a font by where their system keeps it. If nothing is there, ours of that name will do."""
    if isinstance(file, str | os.PathLike) and not os.path.exists(file):
        ours = f"{FOLDER}/{os.path.basename(file)}"
        return ours if os.path.isfile(ours) else file
    return file
