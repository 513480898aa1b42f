"""``write_file``, ``edit_file`` and ``delete_file``."""

import codecs
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache

from reachbox_guest.filetools import Answer, FileToolError, describe, formats
from reachbox_guest.filetools.charsets import encoding_of
from reachbox_guest.filetools.formats import guess_note

_ANY_BREAK = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
_BREAK = re.compile(r"\r\n?|\n")

Change = tuple[int, int, str]  # a span of the text, and what takes its place


def write_file(path: str, content: str) -> Answer:
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "wb") as file:
        file.write(content.encode())
    if path.lower().endswith(formats.NEVER_TEXT):
        note = "This is plain text, whatever its suffix says. To make a real file of that kind, use run_python."
        return {**describe(path), "notes": [note]}
    return describe(path)


def delete_file(path: str) -> Answer:
    os.remove(path)
    return {"deleted": path}


def edit_file(path: str, old: str, new: str, all: bool = False, encoding: str | None = None) -> Answer:
    """Every byte outside the passage stays as it was. A line break in the passage matches any kind."""
    if (kind := formats.kind_of(path)) != formats.TEXT:
        raise FileToolError(f"{path!r} is {kind}, and edit_file changes only text; use run_python")
    old_lines, new_lines = _BREAK.split(old), _BREAK.split(new)
    if old != new and old_lines == new_lines:
        raise FileToolError("old and new differ only in line endings, which edit_file keeps; use run_python")
    named = encoding
    encoding = encoding_of(path, named)
    guessed = bool(not named and guess_note(encoding))
    with open(path, "rb") as file:
        data = file.read()
    encoding = _without_mark(encoding, data)
    text = data.decode(encoding, "surrogateescape")
    passage = re.compile(_ANY_BREAK.join(map(re.escape, old_lines)))
    if not (count := sum(1 for _ in passage.finditer(text))):
        doubt = f" (it was read as {encoding}, which is a guess; pass encoding if that is wrong)" * guessed
        raise FileToolError(f"{path!r} does not hold that passage{doubt}; read the file, and copy the passage exactly")
    if count > 1 and not all:
        raise FileToolError(f"the passage occurs {count} times in {path!r}; give more of what surrounds it, or set all")
    doubtful = guessed or (not named and _has_stray_bytes(text))
    if doubtful and not _is_safe_on_a_guess(text, old, _changes(text, passage, new), encoding):
        raise FileToolError(
            f"{path!r} may or may not be in {encoding}, and this edit would spoil it if not; "
            f"if read_file shows it rightly, call again with encoding={encoding!r}, or else with its true encoding"
        )
    edited = _spliced(data, text, _changes(text, passage, new), encoding)
    with open(path, "wb") as file:
        file.write(edited)
    return {**describe(path), "replaced": count}


def _without_mark(encoding: str, data: bytes) -> str:
    """The codec that takes a byte order mark for a character, and so neither adds one nor drops one."""
    name = codecs.lookup(encoding).name.removesuffix("-sig")
    if name not in ("utf-16", "utf-32"):
        return name
    return f"{name}-be" if data.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else f"{name}-le"


def _changes(text: str, passage: re.Pattern[str], new: str) -> Iterator[Change]:
    """One at a time, since there may be millions."""
    ending, following = "", -1 if _BREAK.search(new) else len(text)
    for match in passage.finditer(text):
        if following < match.end():
            after = _BREAK.search(text, match.end())
            following, ending = (after.start(), after[0]) if after else (len(text), _last_ending(text))
        start, end, written = _change(match[0], new, ending)
        yield match.start() + start, match.start() + end, written


@lru_cache
def _change(found: str, new: str, ending: str) -> Change:
    """The shortest. A line that stays keeps its ending, and a new line takes its neighbour's, or else ``ending``."""
    old_lines, new_lines, endings = _BREAK.split(found), _BREAK.split(new), _BREAK.findall(found)
    shared = min(len(old_lines), len(new_lines)) - 1
    head = min(_alike(old_lines, new_lines), shared)
    tail = max(min(_alike(old_lines[::-1], new_lines[::-1]) - 1, shared - head), 0)  # the last line has no ending
    split, wanted = len(endings) - tail, len(new_lines) - 1 - tail
    filler = endings[max(split - 1, 0)] if endings else ending
    chosen = (endings[:split] + [filler] * wanted)[:wanted] + endings[split:]
    written = "".join(map(str.__add__, new_lines, [*chosen, ""])) if filler else new
    start = _alike(found, written)
    end = _alike(found[start:][::-1], written[start:][::-1])
    return start, len(found) - end, written[start : len(written) - end]


def _alike(one: Iterable[str], other: Iterable[str]) -> int:
    """How many items they have in common at their start."""
    count = 0
    for first, second in zip(one, other, strict=False):
        if first != second:
            break
        count += 1
    return count


def _last_ending(text: str) -> str:
    end = max(text.rfind("\r"), text.rfind("\n")) + 1
    return "\r\n" if text.endswith("\r\n", 0, end) else text[end - 1 : end] if end else ""


def _has_stray_bytes(text: str) -> bool:
    """A file that starts in plain ASCII passes for UTF-8, whatever follows."""
    return bool(re.search("[\udc80-\udcff]", text))


def _is_safe_on_a_guess(text: str, old: str, changes: Iterable[Change], encoding: str) -> bool:
    """Whether the edit gives the same bytes in whatever encoding the file really is, or itself bears the guess out."""

    def is_wide(character: str) -> bool:
        return len(character.encode(encoding, "ignore")) > 1

    def splits_a_character(at: int) -> bool:  # what was read as two characters may be one, of two bytes
        return 0 < at < len(text) and text[at - 1] > "\x7f" and not is_wide(text[at - 1]) and text[at] >= "0"

    def scripts(passage: str) -> set[str]:
        letters = (each for each in {*passage} if each > "\x7f" and each.isalpha())
        return {unicodedata.name(each, "").partition(" ")[0] for each in letters}

    added = ""
    for start, end, written in changes:
        if splits_a_character(start) or splits_a_character(end):
            return False
        added = written
    if added.isascii():
        return True
    # Chinese, Japanese or Korean words cannot have been typed, and then found, under a wrong guess.
    return any(each > "\u2e7f" and each.isalpha() for each in old) and scripts(added) <= scripts(text)


def _spliced(data: bytes, text: str, changes: Iterable[Change], encoding: str) -> bytes | bytearray:
    if not encoding.startswith(("utf-8", "utf-16", "utf-32")):
        return _spliced_with_care(data, text, list(changes), encoding)
    result, done = bytearray(), 0
    for start, end, written in changes:
        result += text[done:start].encode(encoding, "surrogateescape") + written.encode(encoding)
        done = end
    result += text[done:].encode(encoding, "surrogateescape")
    return result


def _spliced_with_care(data: bytes, text: str, changes: list[Change], encoding: str) -> bytes:
    """In an older encoding a character may have two spellings, or depend on those before it."""
    starts, ends = [0, *(end for _, end, _ in changes)], [*(start for start, _, _ in changes), len(text)]
    added = [*(written for _, _, written in changes), ""]
    added_bytes = [written.encode(encoding) for written in added]
    edited = "".join(text[start:end] + written for start, end, written in zip(starts, ends, added, strict=True))
    if text.encode(encoding, "surrogateescape") == data:
        result = edited.encode(encoding, "surrogateescape")
    else:  # the rest must be copied, since it would not be encoded as it was
        at = _offsets(data, [place for span in zip(starts, ends, strict=True) for place in span][:-1], encoding)
        result = b"".join(data[next(at) : next(at, None)] + written for written in added_bytes)
    if result.decode(encoding, "surrogateescape") != edited:
        raise FileToolError(f"in {encoding} this edit would also change the text around it; use run_python")
    return result


def _offsets(data: bytes, places: list[int], encoding: str) -> Iterator[int]:
    """The offset in bytes of each place in the text."""
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    offset = decoded = 0
    for place in places:
        while decoded < place and offset < len(data):
            step = max((place - decoded) // 2, 1)
            decoded += len(decoder.decode(data[offset : offset + step]))
            offset += step
        yield offset
