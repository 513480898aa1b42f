"""Finds a file by a name that looks like its own. The host uses this too, for the names in a workspace.

macOS stores accents apart from their letters, and puts a narrow space in the names of screenshots. A model sees
neither, and types the plain form.
"""

import os
import unicodedata
from collections.abc import Callable, Iterable

_PLAIN = {
    **dict.fromkeys((0xA0, 0x1680, *range(0x2000, 0x200B), 0x202F, 0x205F, 0x3000), " "),
    **dict.fromkeys((0xAD, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A), 0xFE0F, 0xFEFF), ""),
    **dict.fromkeys((*range(0x2010, 0x2015), 0x2212), "-"),
    **dict.fromkeys((0x2BC, 0x2018, 0x2019), "'"),
    **dict.fromkeys((0x201C, 0x201D), '"'),
    **dict.fromkeys(range(0xDC80, 0xDD00), "?"),  # bytes that are not UTF-8, as an answer shows them
}


class AmbiguousName(Exception):
    pass


def fold(name: str) -> str:
    """The same for all names that look alike."""
    return name if name.isascii() else unicodedata.normalize("NFC", name.translate(_PLAIN))


def literal(name: str) -> str:
    """The name as Python source, with escapes if it could not be copied by eye."""
    return repr(name) if fold(name) == name else ascii(name)


def true_path(path: str, entries: Callable[[str], Iterable[str]], root: str = "") -> str:
    """``path``, with as much of it as exists spelt as it is stored. ``entries`` gives the names in a folder."""
    found, parts = [root], path.removeprefix(root).strip("/").split("/")
    given = root
    while parts:
        wanted = fold(parts[0])
        alike = [_join(folder, name) for folder in found for name in entries(folder) if fold(name) == wanted]
        if not alike:
            break
        found, given = alike, _join(given, parts.pop(0))
    if given not in found and len(found) > 1:
        choices = " or ".join(map(ascii, sorted(found)[:5]))
        raise AmbiguousName(f"{given!r} could be {choices}, which look alike; give one of them exactly")
    return "/".join(filter(None, (given if given in found else found[0], *parts)))


def renamed(given: str, path: str) -> list[str]:
    """The note for a path that was found under another spelling."""
    return [f"Its true name is {path!a}, which only looks like {given!a}. Use that in code."] * (path != given)


def near(path: str, names: Iterable[str]) -> list[str]:
    """The few names that are most like a path that does not exist, wherever they are."""
    from difflib import SequenceMatcher

    def split(name: str) -> tuple[str, str]:
        return os.path.splitext(fold(os.path.basename(name)).casefold())

    stem, suffix = split(path)
    matcher, scored = SequenceMatcher(b=stem), []
    for name in names:
        other, other_suffix = split(name)
        matcher.set_seq1(other)
        if (len(stem) > 2 and stem in other) or (matcher.quick_ratio() > 0.7 and matcher.ratio() > 0.7):
            scored.append((-matcher.ratio() - (suffix == other_suffix) / 10, name))
    return [name for _, name in sorted(scored)[:3]]


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name
